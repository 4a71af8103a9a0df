"""One collision, seen by two clusters that have less of ours: no agent on the switches, and none at all."""

import json
import random

import pytest

from tests.lab import control, faults, monitoring, network, slurm
from tests.lab.conftest import SEED
from tests.lab.machines import FOLDER, NODES, run_on
from tests.lab.test_verdicts import PAIRS, place, started, why

pytestmark = pytest.mark.lab

BY_SWITCHES = f"""
[[collect.snmp]]
switches = ["leaf[1-2]", "spine[1-2]"]
community = "{monitoring.COMMUNITY}"
interval_s = 2

[collect.sflow]
listen = "{monitoring.SFLOW}"
"""
BY_PROMETHEUS = f"""
cable_plans = ["{FOLDER}/cables.csv"]

[[collect.prometheus]]
url = "http://{monitoring.PROMETHEUS}"
interval_s = 1
backfill_hours = 0.1
"""


def kernels_path(source, target):
    """The ports that a packet leaves through, asked of each hop."""
    peers = {a: b for cable in network.CABLES for a, b in (cable.ends, cable.ends[::-1])}
    path, device = [], source
    while device != target:
        [route] = json.loads(run_on(device, "ip", "-j", "route", "get", network.node_ip(target)))
        path.append((device, route["dev"]))
        device = peers[path[-1]][0]
    return path


@pytest.fixture(scope="module")
def collision(lab):
    chance = random.Random(SEED)
    ours, theirs = chance.sample(PAIRS, 2)
    uplink = (chance.choice(("leaf1", "leaf2")), chance.choice(("up1", "up2")))
    control.stop_collectors()
    faults.collide(":".join(uplink))
    try:
        monitoring.start_sflow(network.CABLES)
        monitoring.start_prometheus()
        control.start_collectors(control.configure("switches", FOLDER / "switches.toml", BY_SWITCHES), NODES)
        job = started(ours, "victim", steps=200)
        other = slurm.train(theirs, "neighbour")
        slurm.wait_for_steps(other, 110)
        paths = [kernels_path(*ours), kernels_path(*ours[::-1])]
        slurm.cancel_all()
    finally:
        faults.collide(":".join(uplink), clear=True)
    print(f"FABRICLENS_LAB_SEED={SEED}\n{control.log_tails()}")
    return {"job": job, "cause": ("congestion", uplink, [other]), "paths": paths}


def first_finding(collision, cluster):
    first = why(collision["job"], "--cluster", cluster)["findings"][0]
    return first["cause"], place(first), first["aggressors"]


def test_snmp_and_sflow_name_the_shared_uplink(collision):
    assert first_finding(collision, "switches") == collision["cause"]


def test_the_path_that_sflow_saw_is_the_kernels(collision):
    links = control.ask("path", collision["job"], "--cluster", "switches")["links"]
    # pmacct samples what enters a switch, so it cannot see the last hop.
    assert {(link["device"], link["port"]): link["basis"] for link in links} == {
        hop: "routed" if hop == path[-1] else "seen" for path in collision["paths"] for hop in path
    }


def test_prometheus_slurm_and_a_cable_list_name_it_afterwards(collision):
    rows = [";".join((*c.ends[0], *c.ends[1], f"{c.mbit}M")) for c in network.CABLES]
    (FOLDER / "cables.csv").write_text("\n".join(["Device A;Port A;Device B;Port B;Speed", *rows]))
    control.start_collectors(control.configure("prometheus", FOLDER / "prometheus.toml", BY_PROMETHEUS))

    def caught_up():
        checks = control.ask("doctor", "--cluster", "prometheus")["checks"]
        working = {check["source"] for check in checks if check["state"] == "works"}
        return working >= {"collector prometheus", "collector slurm", "collector plans"}

    control.wait_for(caught_up, "the reading of Prometheus's history")

    assert first_finding(collision, "prometheus") == collision["cause"]
    survey = control.ask("topology", "--cluster", "prometheus")
    assert (survey["hosts"], survey["tiers"], survey["links"], survey["problems"]) == (4, [2, 2], 8, [])
