"""Against ibsim with OpenSM and the real infiniband-diags, and against their saved output."""

import itertools
import os
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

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


def replaying(asked, change=str, summary="## Summary", **settings):
    def saved(command):
        asked.append(command)
        return summary if command[0] == "ibqueryerrors" else change((LAB / f"{command[0]}.txt").read_text())

    return Infiniband(
        InfinibandConfig(most_routes=settings.pop("most_routes", 100)), TopologyConfig(**settings), saved
    )


def test_tables_are_read_only_where_they_say_the_path():
    def quantum(text):
        return text.replace("devid=0x0", "devid=0xd2f2")

    asked = []
    readings = [
        replaying(asked, *change, **settings).read(1000)
        for change, settings in (
            ((), {}),
            ([quantum], {}),
            ([quantum], {"load_balancing": "static"}),
            ((), {"most_routes": 95}),
        )
    ]
    assert [len(reading.records["routes"]) for reading in readings] == [96, 0, 96, 0]
    assert "topology.load_balancing" in readings[1].limits[0]
    assert "most_routes = 96" in readings[3].limits[0]
    assert {word for command in asked for word in command[1:]} == {
        "--counters",
        "--threshold-file",
        os.devnull,
    }


def test_a_sweep_that_did_not_finish_is_no_healthy_subnet():
    with pytest.raises(UnavailableError, match="did not finish"):
        replaying([], summary="").read(1000)
