"""sFlow, exporters, Prometheus and cable plans."""

import os
import socket
import time
from contextlib import closing

import httpx
import pytest

from fabriclens.collectors.fabric.assembly import fabric_collectors
from fabriclens.collectors.fabric.exporters import Exporters
from fabriclens.collectors.fabric.prometheus import Prometheus
from fabriclens.collectors.fabric.sflow import Sflow
from fabriclens.collectors.runtime.fact_tracker import FactTracker
from fabriclens.config import Config
from fabriclens.config.fabric import ExporterConfig, PrometheusConfig, SflowConfig
from fabriclens.formats.packets.sflow_records import Directory
from fabriclens.model.errors import UnavailableError
from tests.collectors.helpers import Heard, started
from tests.formats.datagrams import counter_sample, datagram, flow_sample, roce
from tests.support import T0, free_port


def test_sflow_names_what_it_can_and_counts_what_is_torn():
    directory = Directory({"10.9.0.1": "leaf1"}, {("leaf1", 1): "swp1"})
    with (
        closing(Sflow(SflowConfig(listen="127.0.0.1:0"), directory)) as sflow,
        socket.socket(type=socket.SOCK_DGRAM) as switch,
    ):
        heard, first = Heard(sflow), datagram(flow_sample(roce()), counter_sample(1, 0))
        for data in (first[:-1], first, datagram(flow_sample(roce()), agent="10.9.0.2")):
            switch.sendto(data, sflow.address)
        flows = heard.until("flow_samples", 2)
        time.sleep(0.01)
        switch.sendto(datagram(counter_sample(2, 50)), sflow.address)
        heard.until("port_samples", device="leaf1", port="swp1", tx_bytes=50)
        with pytest.raises(UnavailableError, match="already in use"):
            Sflow(SflowConfig(listen=f"127.0.0.1:{sflow.address[1]}"), directory)
    assert [(f["device"], f["in_port"], f["out_port"]) for f in flows] == [
        ("leaf1", "swp1", "2"),
        ("10.9.0.2", "1", "2"),
    ]
    assert "1 datagram dropped: they were cut short" in heard.limits
    assert "10.9.0.2 have no name" in heard.limits


def test_a_real_node_exporter_is_scraped_and_a_wrong_address_is_named():
    address = f"127.0.0.1:{free_port()}"
    options = (
        f"--collector.{name}" for name in ("disable-defaults", "netdev", "uname", "netdev.device-exclude=^$")
    )
    config = ExporterConfig(
        urls=[f"http://{address}/metrics", f"http://a:secret@{address}/"], interval_s=0.3, ignore_ports=[]
    )
    with (
        started("prometheus-node-exporter", f"--web.listen-address={address}", *options),
        closing(Exporters([config])) as exporters,
    ):
        heard = Heard(exporters)
        rows = heard.until("port_samples", 2, device=socket.gethostname().split(".")[0], port="lo")
        heard.until_limited("should end in /metrics")
    assert all(row["tx_bytes"] > 0 for row in rows)
    assert "secret" not in heard.limits


class History:
    """A Prometheus whose one counter has grown by 1 a second, scraped every 15 s."""

    def __init__(self):
        self.down = False

    def __call__(self, request):
        if self.down:
            return httpx.Response(422, json={"status": "error", "error": "too many samples"})
        asked = httpx.QueryParams(request.content.decode())
        end, seconds = float(asked["time"]), int(asked["query"].rpartition("[")[2][:-3]) / 1000
        assert 'cluster="a"' in asked["query"]
        times = [t for t in range(int(end - seconds), int(end) + 1) if not t % 15]
        metric = {
            "__name__": "node_network_transmit_bytes_total",
            "instance": "n1.example.org:9100",
            "device": "eth0",
        }
        result = [{"metric": metric, "values": [[t, str(t)] for t in times]}]
        return httpx.Response(200, json={"data": {"resultType": "matrix", "result": result}})


def test_prometheus_fills_in_history_an_outage_and_a_restart_with_no_hole(tmp_path):
    history, times = History(), set()
    config = PrometheusConfig(url="http://127.0.0.1:1", selector='{cluster="a"}', backfill_hours=2)

    def poll(collector, *seconds):
        for now in seconds:
            reading = collector.read(T0 + now)
            assert {
                (r["device"], r["tx_bytes"], r["interval_s"]) for r in reading.records["port_samples"]
            } <= {("n1", 15, 15)}
            times.update(row["ts"] - T0 for row in reading.records["port_samples"])
        return reading.limits

    first = Prometheus(config, tmp_path / "state", httpx.MockTransport(history))
    assert "still to be read" in poll(first, 0)[0]
    assert max(times) == 0
    history.down = True
    with pytest.raises(UnavailableError, match="too many samples"):
        poll(first, 15)
    history.down = False
    assert poll(first, *range(600, 720, 15)) == []
    assert (
        poll(Prometheus(config, tmp_path / "state", httpx.MockTransport(history)), *range(3000, 3090, 15))
        == []
    )
    assert times >= set(range(-7200, 3076, 15))


def test_a_cable_plan_holds_all_along_until_its_file_changes(tmp_path):
    plan, tracker = tmp_path / "cables.csv", FactTracker(None)
    topology = {"aliases": {"L1": "leaf1"}, "labels": [{"ports": "eno*", "network": "management"}]}
    [plans] = fabric_collectors(Config(state=tmp_path, collect={"cable_plans": [plan]}, topology=topology))

    def after(now, port):
        plan.write_text(f"device,port,peer_device,peer_port\nA1,eth0,L1,{port}\n")
        os.utime(plan, (now, now))
        news = tracker.news(plans.read(now), now)
        return [
            (link["peer_device"], link["peer_port"], link["start"], link.get("end")) for link in news["links"]
        ], news

    assert "cables.csv: No such file" in plans.attempt(T0).text
    links, news = after(T0, "swp1")
    assert (links, news["port_labels"][0]["ports"]) == ([("leaf1", "swp1", None, None)], "eno*")
    assert after(T0 + 9, "swp2")[0] == [("leaf1", "swp2", T0 + 9, None), ("leaf1", "swp1", None, T0 + 9)]
