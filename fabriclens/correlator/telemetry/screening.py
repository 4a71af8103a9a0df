"""Which of a large step's links and GPUs are read sample by sample.

All are looked at in a summary. Those that stand out in it are read, with a sample of the ordinary ones.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.telemetry.outliers import OutlierTest, gpu_tests, link_tests, setting_tests
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.telemetry.summaries import buckets_of
from fabriclens.correlator.timegrid import Span, evenly
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.model import units
from fabriclens.model.clocks import MAX_CORRECTED_S
from fabriclens.store.measures import GPUS, PORTS
from fabriclens.store.queries.summaries import Name

# Read besides the outliers, to compare those with.
ORDINARY_NICS, ORDINARY_SWITCH_PORTS, ORDINARY_GPUS = 16, 2, 48
# A sample is stamped at its end, by a clock that may be off; and summaries go by the stamps.
MARGIN_S = MAX_CORRECTED_S
# The slow times get a summary of their own only if all times have this many buckets more than twice theirs.
MIN_SPARE_BUCKETS = 4
_NOWHERE = Port("", "")

Item = TypeVar("Item", bound=Name)


@dataclass(frozen=True)
class Screened(Generic[Item]):
    examined: list[Item]
    measured: int | None = None
    """How many report at all; None if all are read."""
    silent: list[str] = field(default_factory=list)
    """The devices of which none does."""
    unread: list[str] = field(default_factory=list)
    """Faults too many to read each, in words."""
    faulty: bool = False
    """Something showed that a healthy one never does."""


class Screen:
    def __init__(
        self,
        cluster: ClusterSnapshot,
        topology: Topology,
        asked: Span,
        slow: Sequence[Span],
        breadth: int = 1,
    ) -> None:
        self._cluster, self._topology, self._breadth = cluster, topology, breadth
        self._times = [buckets_of([asked], MARGIN_S)]
        # Over days, the ports that stand out most may have done so at another time.
        if slow and 2 * len(buckets_of(slow, MARGIN_S)) < len(self._times[0]) - MIN_SPARE_BUCKETS:
            self._times.append(buckets_of(slow, MARGIN_S))

    def links(self, ports: Sequence[Port], nics: Sequence[Port] = ()) -> Screened[Port]:
        """`nics` are those among the ports that are the step's own."""
        topology, names = self._topology, self._cluster.fabric.names
        rows = {port: row for row, port in enumerate(ports)}
        peers = [rows.setdefault(topology.peers.get(port, _NOWHERE), len(rows)) for port in ports]
        nominal = np.array([topology.nominal_gbps.get(port, np.nan) for port in ports])
        found, sides = _Picks[Port]("link", self._breadth), []
        for buckets in self._times:
            ends = self._cluster.summaries.read(PORTS, list(rows), buckets, names.other_spellings)
            own, far_end = ends.take(slice(len(ports))), ends.take(np.array(peers, np.int64))
            sides.append((own, far_end))
            found.add(ports, link_tests(own, far_end, nominal))
            found.add(nics, setting_tests(ends.take(np.array([rows[nic] for nic in nics], np.int64))))
        own, far_end = sides[0]
        reports, picked = np.isfinite(own.mean("tx_bytes")), found.items
        on_switches = [p for p in compress(ports, reports.tolist()) if p.device not in topology.hosts]
        picked.update(evenly(nics, ORDINARY_NICS * self._breadth), evenly(on_switches, ORDINARY_SWITCH_PORTS))
        logged = {Port(event.device, event.component) for event in self._cluster.events} & rows.keys()
        picked |= logged
        # Causes compare a cable's two directions.
        picked.update([topology.peers[port] for port in picked if port in topology.peers])
        return Screened(
            sorted(port for port in picked if rows.get(port, len(ports)) < len(ports)),
            int(np.isfinite(far_end.mean("rx_errors")).sum()),
            _silent(ports, reports),
            found.unread,
            found.faulty or bool(logged),
        )

    def gpus(self, gpus: Sequence[Name]) -> Screened[Name]:
        spelled = self._cluster.as_sampled("gpu_samples", gpus)
        summaries = [self._cluster.summaries.read(GPUS, spelled, it) for it in self._times]
        found = _Picks[Name]("GPU")
        found.add(gpus, (test for summary in summaries for test in gpu_tests(summary)))
        reports = np.isfinite(summaries[0].mean("sm_clock_mhz"))
        ordinary = evenly(list(compress(gpus, summaries[0].heard > 0)) or gpus, ORDINARY_GPUS)
        picked = sorted(found.items.union(ordinary))
        return Screened(picked, int(reports.sum()), _silent(gpus, reports), found.unread, found.faulty)


class _Picks(Generic[Item]):
    def __init__(self, noun: str, breadth: int = 1) -> None:
        self._noun, self._breadth, self.faulty = noun, breadth, False
        self.items: set[Item] = set()
        self.unread: list[str] = []

    def add(self, items: Sequence[Item], tests: Iterable[OutlierTest]) -> None:
        for test in tests:
            rows, most = test.rows, test.most * self._breadth
            self.items.update(items[row] for row in rows[:most])
            self.faulty |= bool(test.fault and len(rows))
            if test.fault and len(rows) > most:
                many = units.count(len(rows), self._noun)
                self.unread.append(f"{many} show {test.fault}; only the worst {most} were examined.")


def _silent(items: Sequence[Name], reports: Mask) -> list[str]:
    heard = {item[0] for item in compress(items, reports.tolist())}
    return sorted({item[0] for item in items} - heard)
