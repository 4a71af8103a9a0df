"""sFlow, exporters, Prometheus and cable plans."""

import json
import os
import re
import socket
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from fabriclens.collectors.fabric.assembly import fabric_collectors
from fabriclens.collectors.fabric.exporters import Exporters
from fabriclens.collectors.fabric.prometheus import OVERLAP_S, Prometheus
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


def test_an_exporter_whose_series_name_no_port_or_that_wants_a_login_says_so():
    placed, unplaced = 'Link_Down{Node_GUID="0xa0",Port_Number="7"} 1\n', 'Link_Down{lid="3"} 1\n'

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = {"/none": unplaced, "/some": placed + unplaced, "/torn": placed + placed[:20]}.get(
                self.path
            )
            self.send_response(200 if body else 401)
            self.end_headers()
            self.wfile.write((body or "").encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        here, shut = f"127.0.0.1:{server.server_port}", f"127.0.0.1:{free_port()}"
        expected = {
            f"{here}/none": ("failed", "Series of Link_Down are skipped, because they name no port."),
            f"{here}/some": ("limited", "or `Node_GUID` and `Port_Number`"),
            f"{here}/torn": ("limited", "1 sample cannot be read"),
            f"{here}/locked": ("failed", "status 401; set `token`"),
            f"{shut}/ufm": ("failed", "more than its own loopback"),
        }
        with closing(Exporters([ExporterConfig(urls=[f"http://{url}" for url in expected])])) as exporters:
            heard = Heard(exporters)
            for device, (state, words) in expected.items():
                assert words in heard.until("source_states", device=device, state=state)[0]["text"]
        server.shutdown()


class Lagging:
    """A Prometheus in which `shows_at(instance, metric, stamp)` says when each sample can be read."""

    def __init__(self, shows_at):
        self.shows_at, self.now, self.most_points = shows_at, 0, 0

    def __call__(self, request):
        asked = httpx.QueryParams(request.content.decode())
        end, seconds = float(asked["time"]) - T0, int(asked["query"].rpartition("[")[2][:-3]) / 1000
        patterns = {
            label: json.loads(text) for label, text in re.findall(r'(\w+)=~("[^"]*")', asked["query"])
        }
        result = []
        for instance in ("n1.a:9100", "n2.a:9100"):
            for name in ("up", "node_network_transmit_bytes_total", "node_network_receive_bytes_total"):
                metric = {"__name__": name, "instance": instance, "device": "eth0"}
                stamps = [t for t in range(-1493, 1500, 15) if end - seconds < t <= end]
                stamps = [t for t in stamps if self.shows_at(instance[:2], name, t) <= self.now]
                if stamps and all(re.fullmatch(p, metric[label]) for label, p in patterns.items()):
                    result.append({"metric": metric, "values": [[T0 + t, str(t + 2000)] for t in stamps]})
                    if name != "up" and instance.startswith("n1"):
                        self.most_points = max(self.most_points, len(stamps))
        return httpx.Response(200, json={"data": {"resultType": "matrix", "result": result}})

    def polled(self, state=None, seconds=range(0, 900, 15), backfill_hours=0):
        """The whole samples of each host by their times, and the last limits."""
        config = PrometheusConfig(url="http://127.0.0.1:1", backfill_hours=backfill_hours)
        prometheus, times = Prometheus(config, state, httpx.MockTransport(self)), {"n1": set(), "n2": set()}
        for self.now in seconds:
            reading = prometheus.read(T0 + self.now)
            for row in reading.records.get("port_samples", ()):
                if (row.get("tx_bytes"), row.get("rx_bytes"), row["interval_s"]) == (15, 15, 15):
                    times[row["device"]].add(row["ts"] - T0)
        return times, " ".join(reading.limits)


FIRST_MINUTES = set(range(7, 300, 15))


@pytest.mark.parametrize("lag_s", [5, 25, 40, 300, 550])
def test_late_samples_are_all_read_without_reading_the_prompt_ones_again(lag_s):
    server = Lagging(lambda host, _, stamp: stamp + (lag_s if host == "n2" else 1))
    times, limits = server.polled()
    assert times["n1"] >= FIRST_MINUTES <= times["n2"]
    assert server.most_points <= 6
    assert ("Samples of n2.a:9100 reach it up to" in limits) == (lag_s > OVERLAP_S) == bool(limits)


@pytest.mark.parametrize(
    "shows_at",
    [
        pytest.param(lambda _, __, stamp: 250 if 50 < stamp < 250 else stamp, id="remote write stalls"),
        pytest.param(lambda _, name, stamp: stamp + (12 if "receive" in name else 2), id="in parts"),
        pytest.param(
            lambda _, name, stamp: stamp + (102 if "receive" in name else 92), id="late and in parts"
        ),
    ],
)
def test_scrapes_that_come_unevenly_leave_no_hole(shows_at):
    assert Lagging(shows_at).polled()[0]["n2"] >= FIRST_MINUTES


def test_a_restart_loses_nothing_that_was_on_its_way(tmp_path):
    server = Lagging(lambda _, __, stamp: stamp + 250)
    before, _ = server.polled(tmp_path / "state", range(0, 300, 15), backfill_hours=0.1)
    after, _ = server.polled(tmp_path / "state", range(600, 900, 15), backfill_hours=1)
    assert before["n1"] | after["n1"] >= set(range(7, 600, 15))


def test_a_lag_beyond_reach_is_named():
    assert "or gets them over 10 min late" in Lagging(lambda _, __, stamp: stamp + 700).polled()[1]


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
