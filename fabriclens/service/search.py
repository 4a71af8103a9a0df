"""What a dashboard asks beyond the API's answers: where the data lies, and names that match a text."""

import time
from dataclasses import dataclass

from fabriclens.correlator.jobs.runs import Run, list_runs
from fabriclens.correlator.timegrid import Span
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.topology.history import fabric_of
from fabriclens.model.times import LATEST_S
from fabriclens.store.change_log import read_buckets, read_clusters, read_extent
from fabriclens.store.engines.base import Engine

STALE_S = 300  # the longest interval at which a switch may be polled; a longer silence is a fault
SEARCHED_S = 14 * 86_400


def data_extent(engine: Engine, cluster: str, now: float) -> Span:
    """Its first and last sample. One clock that runs ahead must not move the present."""
    past = read_buckets(engine, cluster, 0, now)
    first, last = read_extent(engine, cluster, past or read_buckets(engine, cluster, 0, LATEST_S))
    return first, min(last, now) if past else last


def data_extents(engine: Engine) -> dict[str, Span]:
    """Each cluster's first and last sample, the cluster heard last first. Live ones go by name."""
    now = time.time()
    extents = {name: data_extent(engine, name, now) for name in read_clusters(engine)}
    return dict(sorted(extents.items(), key=lambda item: (max(STALE_S, now - item[1][1]), item[0])))


@dataclass(frozen=True)
class Matches:
    runs: list[Run]
    devices: list[str]
    ports: list[Port]

    def __bool__(self) -> bool:
        return bool(self.runs or self.devices or self.ports)


def search(engine: Engine, cluster: str, text: str, at: float) -> Matches:
    """Exact matches come first. Older jobs are found only by their whole id."""
    wanted = " ".join(text.lower().split())
    fabric = fabric_of(engine, cluster, max(0, at - SEARCHED_S), at)
    topology = fabric.last_known(at - SEARCHED_S, at)
    recent = list_runs(engine, {"cluster": cluster}, at - SEARCHED_S)
    runs = list_runs(engine, {"cluster": cluster, "job": text.strip()})[::-1] + [
        run
        for run in reversed(recent)
        if any(wanted in (name or "").lower() for name in (run.job, run.alias, run.name, run.user))
    ]
    devices = sorted(name for name in {*topology.graph, *fabric.hosts} if wanted in name.lower())
    spelt = {wanted, wanted.replace(":", " ", 1), wanted.replace("/", " ", 1)}
    if " " in wanted:
        spelt.add(str(fabric.names.port(*" ".join(text.split()).split(" ", 1))).lower())
    ports = [
        port
        for port in sorted(topology.peers)
        if port.name.lower() == wanted
        or any(" " in start and str(port).lower().startswith(start) for start in spelt)
    ]
    return Matches(list(dict.fromkeys(runs)), sorted(devices, key=lambda name: name.lower() != wanted), ports)
