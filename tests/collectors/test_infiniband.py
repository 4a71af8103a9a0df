"""Against ibsim with OpenSM and the real infiniband-diags, and against their saved output."""

import itertools
import os
import re
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from fabriclens.collectors.fabric import infiniband_sweep
from fabriclens.collectors.fabric.infiniband import Infiniband
from fabriclens.collectors.runtime.fact_tracker import FactTracker
from fabriclens.config.fabric import InfinibandConfig, TopologyConfig
from fabriclens.formats.infiniband.tables import read_trace
from fabriclens.formats.parsed import Origin
from fabriclens.model.errors import UnavailableError
from fabriclens.model.questions.queries import ImpactQuery, RunQuery, TopologyQuery
from tests.collectors.helpers import started
from tests.requirements import PATH, need
from tests.support import FIXTURES, eventually, store

LAB = FIXTURES / "ib"
CABLE = {("leaf00", "5"), ("spine00", "1")}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": PATH}).stdout


@pytest.fixture
def console(tmp_path, monkeypatch):
    """The simulator listens on Unix sockets of this name alone."""
    need("ibsim", "opensm", "ibnetdiscover")
    monkeypatch.setenv("IBSIM_SOCKNAME", f"fabriclens{os.getpid()}")
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        ibsim = stack.enter_context(started("ibsim", "-s", LAB / "ibsim.net", stdin=subprocess.PIPE))
        eventually(lambda: os.environ["IBSIM_SOCKNAME"] in Path("/proc/net/unix").read_text())
        monkeypatch.setenv("LD_PRELOAD", str(next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"))))
        folders = {"OSM_TMP_DIR": ".", "OSM_CACHE_DIR": "."}
        stack.enter_context(started("opensm", "-R", "ftree", "-d2", "-f", "opensm.log", env=folders))
        eventually(lambda: Path("opensm.log").exists() and "SUBNET UP" in Path("opensm.log").read_text())
        yield lambda command: (ibsim.stdin.write(f"{command}\n".encode()), ibsim.stdin.flush())


class Collecting:
    def __init__(self, backend, **topology):
        config = InfinibandConfig(topology_interval_s=0.1)
        self._backend, self._tracker = backend, FactTracker(None)
        self._collector, self._jobs = Infiniband(config, TopologyConfig(**topology)), itertools.count()

    def poll(self):
        now = time.time()
        news = self._tracker.news(self._collector.read(now), now)
        store(self._backend, **news)
        return news

    def path(self, *hosts):
        span = {"job": str(next(self._jobs)), "start": time.time(), "end": time.time() + 1}
        store(self._backend, jobs=[span], placements=[span | {"step": "0", "host": host} for host in hosts])
        return {
            (link.device, link.port): link.basis for link in self._backend.path(span["job"], RunQuery()).links
        }


def traced(*hosts):
    lids = dict(re.findall(r'"(node\d+) mlx5_0" lid (\d+)', run("ibnetdiscover")))
    ports = {}
    for source, target in (hosts, hosts[::-1]):
        [path] = read_trace(run("ibtracert", lids[source], lids[target]), Origin(0)).details["paths"]
        ports[source, "mlx5_0"] = "routed"
        ports |= {(a["to"], str(b["out_port"])): "routed" for a, b in itertools.pairwise(path["hops"])}
    return ports


@pytest.mark.slow
def test_paths_match_ibtracert_and_errors_and_a_pulled_cable_show_on_their_link(console, backend):
    collecting = Collecting(backend)
    collecting.poll()
    pairs = [("node0000", f"node{number:04d}") for number in (1, 4, 9, 12, 15)]
    for pair in pairs:
        assert collecting.path(*pair) == traced(*pair)
    [crossing, *_] = [pair for pair in pairs if ("leaf00", "5") in traced(*pair)]

    console('PerformanceSet "leaf00"[5] PortCounters.SymbolErrorCounter=123')
    eventually(lambda: "== 123" in run("ibqueryerrors"))
    samples = collecting.poll()["port_samples"]
    assert (len(samples), [(s["device"], s["port"], s["rx_errors"]) for s in samples if s["rx_errors"]]) == (
        48,
        [("leaf00", "5", 123)],
    )
    assert "== 123" in run("ibqueryerrors")

    console('Unlink "leaf00"[5]')
    eventually(lambda: Path("opensm.log").read_text().count("SUBNET UP") > 1)
    assert {(e["device"], e["component"], e["kind"]) for e in collecting.poll()["events"]} == {
        (*end, "link_down") for end in CABLE
    }
    assert collecting.path(*crossing) == traced(*crossing)
    [problem] = backend.topology(TopologyQuery()).problems
    assert (problem.kind, str(problem.location), str(problem.peer)) == ("link_down", "leaf00 5", "spine00 1")
    episodes = backend.impact(ImpactQuery()).episodes
    assert {(e.cause, str(e.location)) for e in episodes} == {
        ("link_errors", "leaf00 5"),
        ("link_down", "leaf00 5"),
    }


@pytest.mark.slow
def test_a_node_that_does_not_answer_is_named_and_gets_no_healthy_sample(console):
    collector = Infiniband(InfinibandConfig(), TopologyConfig())
    collector.read(time.time())
    # The attributes are PortCounters, which holds the errors, and PortCountersExtended.
    console('Error "leaf01" 100 18\nError "node0009 mlx5_0" 100 29')
    console('PerformanceSet "node0002 mlx5_0"[1] PortCounters.SymbolErrorCounter=7')
    eventually(lambda: "== 7" in run("ibqueryerrors"))
    reading = collector.read(time.time())
    errors = {(s["device"], s["port"]): s.get("rx_errors") for s in reading.records["port_samples"]}
    assert {place for place, count in errors.items() if count is None} == {("leaf01", n) for n in "123456"}
    assert (len(errors), errors["node0002", "mlx5_0"], errors["node0003", "mlx5_0"]) == (47, 7, 0)
    assert reading.limits == ["leaf01, node0009 did not answer perfquery, so counters are missing."]


class Subnet:
    """The lab's subnet of modern devices, with a clock that only the queries move."""

    def __init__(self, change=str, most_routes=100, **topology):
        self.asked, self.time, self.change = [], 0.0, change
        self.query_s, self.falls, self.discovery, self.may_discover = 0, 0, "ibnetdiscover", threading.Event()
        self.may_discover.set()
        config = InfinibandConfig(most_routes=most_routes)
        self.collector = Infiniband(config, TopologyConfig(**topology), self._run, lambda: self.time)

    def _run(self, command):
        self.asked.append(command)
        if command[0] == "ibqueryerrors":
            raise UnavailableError("ibqueryerrors gave no answer in 12 s")
        if command[0] == "perfquery":
            self.time += self.query_s
            return "".join(
                f"# Port extended counters: Lid {command[2]} port {port} (CapMask: 0x5A00)\n"
                f"PortXmitData:..{round(self.time)}\nSymbolErrorCounter:..0\nLinkDownedCounter:..{self.falls}\n"
                for port in command[3].split(",")
            )
        self.may_discover.wait()
        name = self.discovery if command[0] == "ibnetdiscover" else command[0]
        return self.change((LAB / f"{name}.txt").read_text())

    def times(self, program):
        return sum(command[0] == program for command in self.asked)


def test_tables_are_read_only_where_they_say_the_path():
    def quantum(text):
        return text.replace("devid=0x0", "devid=0xd2f2")

    subnets = [Subnet(), Subnet(quantum), Subnet(quantum, load_balancing="static"), Subnet(most_routes=95)]
    readings = [subnet.collector.read(1000) for subnet in subnets]
    assert [len(reading.records["routes"]) for reading in readings] == [96, 0, 96, 0]
    assert "topology.load_balancing" in readings[1].limits[0]
    assert "most_routes = 96" in readings[3].limits[0]


def test_no_query_resets_a_counter():
    subnet = Subnet()
    subnet.collector.read(1000)
    options = {word for command in subnet.asked for word in command if word.startswith("-")}
    assert options <= {"-x", "-t", "--ca", "--cache", "--counters", "--skip-sl", "--threshold-file"}
    assert subnet.times("perfquery") == 22


def test_nodes_take_turns_where_a_poll_has_no_time_for_all(monkeypatch):
    monkeypatch.setattr(infiniband_sweep, "AT_ONCE", 1)
    subnet = Subnet()
    subnet.collector.read(1000)
    subnet.query_s = 2
    readings = [subnet.collector.read(now) for now in (1030, 1060, 1090)]
    devices = [{sample["device"] for sample in it.records["port_samples"]} for it in readings]
    assert ([len(polled) for polled in devices], len(set.union(*devices))) == ([12] * 3, 22)
    assert len(set.intersection(*devices)) == 6
    assert "all 22 nodes, so they take turns" in readings[0].limits[0]
    assert "collect.infiniband.interval_s = 60." in readings[0].limits[0]
    late = [s["interval_s"] for s in readings[2].records["port_samples"] if s["device"].startswith("node")]
    assert max(late) > 90


def test_a_link_that_fell_starts_a_discovery_which_holds_up_no_poll(monkeypatch):
    monkeypatch.setattr(infiniband_sweep, "AT_ONCE", 1)
    subnet = Subnet()
    subnet.collector.read(1000)
    assert (len(subnet.collector.read(1030).records["port_samples"]), subnet.times("ibnetdiscover")) == (
        48,
        1,
    )
    subnet.may_discover.clear()
    subnet.falls, subnet.discovery, subnet.query_s = 1, "ibnetdiscover-link-down", 24 / 21.5
    assert len(subnet.collector.read(1060).records["port_samples"]) == 48
    subnet.may_discover.set()
    subnet.query_s = 0
    events = subnet.collector.read(1090).records["events"]
    assert ({(e["device"], e["component"]) for e in events}, subnet.times("ibnetdiscover")) == (CABLE, 2)


def test_a_discovery_that_fails_costs_no_counters_but_no_subnet_is_an_error():
    subnet = Subnet()
    subnet.collector.read(1000)
    subnet.change = lambda _: ""
    reading = subnet.collector.read(1200)
    assert (len(reading.records["port_samples"]), reading.records["events"]) == (48, [])
    assert "The cables may be out of date" in reading.limits[0]
    waiting = Subnet(lambda text: re.sub(r'(node0003 mlx5_0" lid) \d+', r"\1 65535", text))
    assert "given node0003 no LID" in waiting.collector.read(1000).limits[0]
    with pytest.raises(UnavailableError, match="start a subnet manager"):
        Subnet(lambda text: re.sub(r"lid \d+", "lid 0", text)).collector.read(1000)
