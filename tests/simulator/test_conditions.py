"""What each condition does to the records."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fabriclens.simulator.conditions import Conditions
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.records import emit
from fabriclens.simulator.scene import Polling
from tests.correlator.scenes import T0, scene

pytestmark = pytest.mark.slow

BASE = scene(polling=Polling(flow_samples=True))
SWITCHES = sorted({device for device, _ in BASE.fabric.ports} - set(BASE.fabric.hosts))
LOGGED = Fault(events=tuple((300, switch, "pfc_watchdog", "swp1", "", "") for switch in SWITCHES))


@cache
def records(*conditions):
    found = defaultdict(list)
    for batch in emit(
        replace(BASE, faults=[LOGGED], conditions=Conditions(**dict.fromkeys(conditions, True)))
    ):
        found[batch.kind.name] += batch.records()
    return found


def column(found, kind, name, **where):
    return np.array([row[name] for row in found[kind] if name in row and where.items() <= row.items()])


def test_busy_hosts_have_bursts_that_cost_nothing():
    for pressure in ("cpu_pressure", "io_pressure"):
        assert column(records(), "host_samples", pressure).max() < 0.1
        assert 0.05 < (column(records("busy_hosts"), "host_samples", pressure) > 0.2).mean() < 0.3
    assert records("busy_hosts")["iterations"] == records()["iterations"]


def test_a_wrong_clock_stamps_all_of_a_switchs_records():
    errors = {
        kind: column(records("wrong_clocks"), kind, "ts") - column(records(), kind, "ts")
        for kind in ("events", "port_samples", "flow_samples")
    }
    by_switch = dict(zip(column(records(), "events", "device"), errors["events"], strict=True))
    assert np.abs(errors["events"]).max() >= 15
    for kind, found in errors.items():
        expected = [by_switch.get(device, 0) for device in column(records(), kind, "device")]
        assert np.allclose(found, expected, atol=0.001)


def test_glitches_are_rare_running_totals_and_silences():
    usual, sent = (column(found, "port_samples", "tx_bytes") for found in (records(), records("glitches")))
    assert 0 < (sent > 100 * usual.max()).mean() < 0.01
    assert 0.9 * len(usual) < len(sent) < len(usual)


def test_cached_counters_are_lumpy_but_add_up():
    usual, sent = (
        column(found, "port_samples", "tx_bytes", device="leaf01", port="swp1")[10:]
        for found in (records(), records("cached_counters"))
    )
    assert sent.std() > 2 * usual.std()
    assert sent.sum() == pytest.approx(usual.sum(), rel=0.05)


def test_coarse_polls():
    for device, seconds in (("gpu001", 30), ("leaf01", 60)):
        assert column(records("coarse_polls"), "port_samples", "interval_s", device=device) == pytest.approx(
            seconds
        )


def test_the_ports_of_a_missing_cable_are_still_polled():
    assert 0.7 < len(records("missing_cables")["links"]) / len(records()["links"]) < 1
    assert records("missing_cables")["port_samples"] == records()["port_samples"]


def test_a_sparse_log_gives_the_mean_since_its_last_line():
    lines = [row for row in records("sparse_logs")["iterations"] if row["job"] == "1"]
    every = lines[2]["iteration"] - lines[1]["iteration"]
    assert every >= 5
    assert lines[2]["duration_s"] * every == pytest.approx(lines[2]["ts"] - lines[1]["ts"], abs=0.001)


def test_sources_spell_a_host_differently():
    found = records("other_spellings")
    assert found["placements"][0]["host"] == "gpu001"
    assert (found["links"][0]["device"], found["links"][0]["peer_device"]) == (
        "gpu001.hpc.example.org",
        "LEAF01",
    )


def test_plain_switches_show_no_congestion_but_nics_do():
    found = records("plain_switches")
    for name in ("ecn_marked", "queue_max_bytes", "pause_sent_s"):
        assert not len(column(found, "port_samples", name, device="leaf01"))
    assert len(column(found, "port_samples", "tx_bytes", device="leaf01"))
    assert len(column(found, "port_samples", "pause_received_s", device="gpu001"))


def test_a_tenant_sees_its_nics_and_no_switch():
    assert not any(switch in repr(dict(records("tenant"))) for switch in SWITCHES)
    nics = [row for row in records()["port_samples"] if row["device"] not in SWITCHES]
    assert records("tenant")["port_samples"] == nics


def test_instant_readings_of_a_healthy_gpu_scatter():
    found = records("instant_readings")
    busy = column(found, "gpu_samples", "ts", host="gpu001") > T0 + 60
    clocks = column(found, "gpu_samples", "sm_clock_mhz", host="gpu001")[busy]
    assert clocks.min() < 1500 < 1900 < clocks.max()
    assert column(found, "gpu_samples", "utilization", host="gpu001")[busy].min() < 0.3
    assert set(column(found, "gpu_samples", "clock_reasons", host="gpu001")[busy]) == {0, 0x4}
