"""An InfiniBand subnet, through infiniband-diags."""

import math
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fabriclens.collectors.base import Reading
from fabriclens.collectors.fabric.infiniband_sweep import Answer, Run, Sweep, Target, in_background
from fabriclens.config.fabric import InfinibandConfig, TopologyConfig
from fabriclens.formats.counters import Meter, PortReading
from fabriclens.formats.infiniband import counters, tables
from fabriclens.formats.infiniband.discovery import parse_discovery
from fabriclens.formats.infiniband.subnet import End, Subnet
from fabriclens.formats.rdma.counters import RESET_REMEDY
from fabriclens.model import units
from fabriclens.model.errors import UnavailableError
from fabriclens.model.grouping import grouped
from fabriclens.model.records import Record, Records
from fabriclens.subprocesses import ProgramFailedError, run_program

# A cable that has been gone for this long was taken out, and no longer counts as down.
FORGET_AFTER_S = 86_400
# A poll gets this share of its interval, so that the next is on time, and ends before it would count as hung.
POLL_SHARE, MIN_POLL_S, MAX_POLL_S = 0.8, 5, 100
NODE_TIMEOUT_S = 10  # perfquery gives up a silent node after three tries of a second
FIRST_MULTICAST_LID = 0xC000  # a port that waits for its LID shows 0 or 65535
MAX_INTERVAL_S = 300  # the most that the config takes
_NO_ACCESS = (
    "this user needs access to /dev/infiniband/umad*, and collect.infiniband.adapter a port that is up"
)
_ADAPTIVE = (
    'These switches route adaptively by default. If yours do not, set topology.load_balancing = "static".'
)


def _poll_s(config: InfinibandConfig) -> float:
    return min(max(POLL_SHARE * config.interval_s, MIN_POLL_S), MAX_POLL_S)


def _run_diagnostics(config: InfinibandConfig) -> Run:
    def run(command: Sequence[str]) -> str:
        if not (program := shutil.which(command[0], path=os.environ.get("PATH", os.defpath) + ":/usr/sbin")):
            raise UnavailableError(f"{command[0]} is missing; install infiniband-diags")
        adapter = ["-C", config.adapter, "-P", str(config.adapter_port)] if config.adapter else []
        whole = [program, *adapter, *command[1:]]
        if command[0] == "perfquery":
            return run_program(whole, NODE_TIMEOUT_S, fine=(0, 255))
        if command[0] == "ibqueryerrors":
            # It exits with 1 when it finds an error.
            return run_program(whole, _poll_s(config) / 2, fine=(0, 1))
        began = time.monotonic()
        try:
            return run_program(whole, config.timeout_s)
        except ProgramFailedError as error:
            raise UnavailableError(f"{error}; {_NO_ACCESS}") from None
        except UnavailableError as error:
            longer = f"; set collect.infiniband.timeout_s = {2 * config.timeout_s:g}"
            raise UnavailableError(
                f"{error}{longer * (time.monotonic() - began >= config.timeout_s)}"
            ) from None

    return run


@dataclass
class _Discovery:
    subnet: Subnet
    dumped: list[tables.Table] | None = None
    """None where they do not say the path."""
    limits: list[str] = field(default_factory=list)


class Infiniband:
    def __init__(
        self,
        config: InfinibandConfig,
        topology: TopologyConfig,
        run: Run | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config, self._balancing, self._clock = config, topology.load_balancing, clock
        self._run, self._meter = run or _run_diagnostics(config), Meter()
        self._sweep = Sweep(self._run, clock)
        self._folder: Path | None = None
        # A container may have no folder to write to.
        with suppress(OSError):
            self._folder = Path(tempfile.mkdtemp(prefix="fabriclens-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._subnet = Subnet()
        """Every cable seen lately, at its best speed."""
        self._discovery: Future[_Discovery] | None = None
        self._discovered_at = -math.inf
        self._speeds: dict[End, float | None] = {}
        self._last_seen: dict[tuple[End, End], float] = {}
        self._signs: dict[End, tuple[int | None, int | None]] = {}
        self._routes: dict[str, list[Record]] = {}
        self._limits: list[str] = []

    def read(self, now: float) -> Reading:
        poll_s, is_first, began = _poll_s(self._config), not self._speeds, self._clock()
        facts = self._discover(now, None) if is_first else {}
        swept_at, targets = self._clock(), self._targets()
        answers = self._sweep.answers(targets, poll_s)
        sweep_s = self._clock() - swept_at
        is_due = self._has_changed(answers) or now - self._discovered_at >= self._config.topology_interval_s
        if not is_first and (is_due or self._discovery):
            facts = self._discover(now, max(poll_s - sweep_s, 0))
        readings = self._readings(answers, now + swept_at - began)
        limits = self._limits + self._unread(targets, answers, sweep_s)
        if stuck := counters.saturated(readings):
            limits.append(f"These counters are saturated: {units.listing(stuck)}. {RESET_REMEDY}")
        return Reading(self._meter.records(readings) | facts, frozenset({"routes"} & facts.keys()), limits)

    def _targets(self) -> list[Target]:
        """A node that has left the subnet is not asked: its LID may be another's by now."""
        nodes, lids = self._subnet.nodes, self._subnet.lids
        ports = grouped(((end.guid, lids[end]), end.port) for end in sorted(self._speeds) if end in lids)
        targets = []
        for (guid, lid), own in ports.items():
            port_guids = tuple(nodes[guid].port_guids.get(port, guid) for port in own)
            targets.append(Target(guid, lid, tuple(own), port_guids, nodes[guid].is_switch))
        return targets

    def _has_changed(self, answers: Mapping[Target, Answer]) -> bool:
        """A port fell silent or answers again, its link fell, or it receives though it was down."""
        before = dict(self._signs)
        for target, answer in answers.items():
            for end in (End(target.guid, port) for port in target.ports):
                values = answer.ports.get(end.port, {})
                received = values.get("PortRcvPkts") if self._speeds[end] == 0 else bool(values)
                self._signs[end] = values.get("LinkDownedCounter"), received
        return any(signs != self._signs[end] for end, signs in before.items())

    def _readings(self, answers: Mapping[Target, Answer], began: float) -> list[PortReading]:
        """A port that is up and was not read has none, so that its next sample covers the whole gap."""
        read = {
            End(target.guid, port): (began + answer.after_s, counters.totals_of(values))
            for target, answer in answers.items()
            for port, values in answer.ports.items()
        }
        readings = []
        for end, gbps in self._speeds.items():
            if end in read or gbps == 0:
                ts, totals = read.get(end, (began, {}))
                levels = {} if gbps is None else {"gbps": gbps}
                readings.append(PortReading(ts, *self._subnet.place(end), totals, levels))
        return readings

    def _unread(
        self, targets: Sequence[Target], answers: Mapping[Target, Answer], sweep_s: float
    ) -> list[str]:
        limits = []
        if silent := {self._subnet.device(t.guid) for t, it in answers.items() if not it.is_whole(t)}:
            limits.append(
                f"{units.listing(sorted(silent))} did not answer perfquery, so counters are missing."
            )
        up = (end for end, gbps in self._speeds.items() if gbps != 0)
        if waiting := sorted({self._subnet.device(end.guid) for end in up if end not in self._subnet.lids}):
            limits.append(
                f"The subnet manager has given {units.listing(waiting)} no LID, so counters are missing."
            )
        if len(answers) < len(targets):
            needed_s = sweep_s * len(targets) / max(len(answers), 1) / POLL_SHARE
            interval_s = min(MAX_INTERVAL_S, 30 * math.ceil(needed_s / 30))
            remedy = f" To read all in every poll, set collect.infiniband.interval_s = {interval_s}."
            limits.append(
                f"A poll has no time for all {len(targets):,} nodes, so they take turns."
                + remedy * (needed_s * POLL_SHARE <= MAX_POLL_S)
            )
        return limits

    def _discover(self, now: float, wait_s: float | None) -> Records:
        """One that takes longer goes on beside the next polls. Until it ends, the old cables hold."""
        if not self._discovery:
            self._discovery, self._discovered_at = in_background(self._survey), now
        if not wait([self._discovery], wait_s).done:
            return {}
        ended, self._discovery = self._discovery, None
        try:
            discovery = ended.result()
        except UnavailableError as error:
            if not self._speeds:
                raise
            self._limits = [f"The cables may be out of date: {error}."]
            return {}
        self._sweep.cache = None
        with suppress(OSError):
            self._sweep.cache = self._folder and (self._folder / "new").replace(self._folder / "subnet")
        self._limits = discovery.limits
        self._merge(discovery.subnet, now)
        return self._subnet.records() | {"routes": self._route_records(discovery.dumped)}

    def _survey(self) -> _Discovery:
        cache = ["--cache", str(self._folder / "new")] if self._folder and self._folder.is_dir() else []
        found = parse_discovery(self._run(["ibnetdiscover", *cache]))
        if not found.cables:
            raise UnavailableError("ibnetdiscover finds no cable; is the adapter's port up?")
        if not any(found.lids.values()):
            raise UnavailableError("no port of the subnet has a LID; start a subnet manager")
        records = found.records()
        switches = [device for device in records["devices"] if device["role"] == "switch"]
        if self._balancing == "adaptive":
            return _Discovery(found)
        if self._balancing == "auto" and all(switch["load_balancing"] for switch in switches):
            return _Discovery(found, limits=[_ADAPTIVE])
        if (size := len(switches) * len(records["ports"])) > self._config.most_routes:
            limit = f"The forwarding tables are not read; set collect.infiniband.most_routes = {size}."
            return _Discovery(found, limits=[limit])
        try:
            return _Discovery(found, tables.parse_tables(self._run(["dump_fts"]))[0])
        except UnavailableError as error:
            return _Discovery(found, [], [f"The forwarding tables may be out of date: {error}."])

    def _merge(self, found: Subnet, now: float) -> None:
        self._last_seen |= dict.fromkeys(found.cables, now)
        taken = {end for cable in found.cables for end in cable}
        cables = {
            cable: gbps
            for cable, gbps in self._subnet.cables.items()
            if cable in found.cables
            or (taken.isdisjoint(cable) and now - self._last_seen[cable] < FORGET_AFTER_S)
        }
        cables |= {c: max(gbps or 0, cables.get(c) or 0) or None for c, gbps in found.cables.items()}
        nodes = self._subnet.nodes | found.nodes
        self._subnet = Subnet({end.guid: nodes[end.guid] for cable in cables for end in cable}, cables)
        self._last_seen = {cable: self._last_seen[cable] for cable in cables}
        self._speeds = {
            end: found.cables.get(cable, 0)
            for cable in cables
            if not self._subnet.is_internal(cable)
            for end in cable
        }
        # All of a switch's ports have its one LID, also those that are down.
        switches = {end.guid: lid for end, lid in found.lids.items() if nodes[end.guid].is_switch}
        lids = {end: switches.get(end.guid) or found.lids.get(end) for end in self._speeds}
        self._subnet.lids = {end: lid for end, lid in lids.items() if lid and lid < FIRST_MULTICAST_LID}

    def _route_records(self, dumped: list[tables.Table] | None) -> list[Record]:
        if dumped is None:
            return []
        # A table that is cut short leaves the last whole one in force.
        for table in (table for table in dumped if table.whole):
            self._routes[table.guid] = tables.route_records(table, self._subnet.device(table.guid))
        in_use = (routes for guid, routes in self._routes.items() if guid in self._subnet.nodes)
        return [dict(route) for routes in in_use for route in routes]
