"""An InfiniBand subnet, through infiniband-diags. No counter is ever reset."""

import os
import shutil
import time
from collections.abc import Callable, Sequence

from fabriclens.collectors.base import Reading
from fabriclens.config.fabric import InfinibandConfig, TopologyConfig
from fabriclens.formats.counters import Meter, PortReading
from fabriclens.formats.infiniband import counters, tables
from fabriclens.formats.infiniband.discovery import parse_discovery
from fabriclens.formats.infiniband.subnet import End, Subnet
from fabriclens.formats.rdma.counters import RESET_REMEDY
from fabriclens.model import units
from fabriclens.model.errors import UnavailableError
from fabriclens.model.records import Record, Records
from fabriclens.subprocesses import run_program

# A cable that has been gone for this long was taken out, and no longer counts as down.
FORGET_AFTER_S = 86_400
_NO_ACCESS = "ibqueryerrors did not finish; this user needs access to /dev/infiniband/umad*"
_ADAPTIVE = (
    'These switches route adaptively by default. If yours do not, set topology.load_balancing = "static".'
)

Run = Callable[[Sequence[str]], str]


def _run_diagnostics(config: InfinibandConfig) -> Run:
    def run(command: Sequence[str]) -> str:
        if not (program := shutil.which(command[0], path=os.environ.get("PATH", os.defpath) + ":/usr/sbin")):
            raise UnavailableError(f"{command[0]} is missing; install infiniband-diags")
        adapter = ["-C", config.adapter, "-P", str(config.adapter_port)] if config.adapter else []
        # ibqueryerrors exits with 1 when it finds an error.
        fine = (0, 1) if command[0] == "ibqueryerrors" else (0,)
        return run_program([program, *adapter, *command[1:]], config.timeout_s, fine=fine)

    return run


class Infiniband:
    def __init__(self, config: InfinibandConfig, topology: TopologyConfig, run: Run | None = None) -> None:
        self._config, self._balancing = config, topology.load_balancing
        self._run, self._meter = run or _run_diagnostics(config), Meter()
        self._subnet, self._discovered_at = Subnet(), -config.topology_interval_s
        """Every cable seen lately, at its best speed."""
        self._speeds: dict[End, float | None] = {}
        self._last_seen: dict[tuple[End, End], float] = {}
        self._answered: set[End] = set()
        self._routes: dict[str, list[Record]] = {}
        self._limits: list[str] = []

    def read(self, now: float) -> Reading:
        traffic, _ = counters.parse_query_errors(self._query("--counters"))
        ts = (now + time.time()) / 2
        errors, _ = counters.parse_query_errors(self._query("--threshold-file", os.devnull))
        facts: Records = {}
        # A port that stops or starts answering is a cable pulled or put back.
        if now - self._discovered_at >= self._config.topology_interval_s or traffic.keys() != self._answered:
            facts = self._discover(now)
            self._discovered_at, self._answered = now, set(traffic)
        readings = []
        for end, gbps in self._speeds.items():
            node = self._subnet.nodes[end.guid]
            # An adapter is listed under its port's GUID or its own.
            own = End(node.port_guids.get(end.port, end.guid), end.port)
            listed = errors.get(own) or errors.get(end) or {}
            counted = traffic.get(own) or traffic.get(end)
            values = dict.fromkeys(counters.ERRORS, 0) | listed | counted if counted else {}
            levels = {} if gbps is None else {"gbps": gbps}
            readings.append(PortReading(ts, *self._subnet.place(end), counters.totals_of(values), levels))
        stuck = counters.saturated(readings)
        limit = f"These counters are saturated: {units.listing(stuck)}. {RESET_REMEDY}"
        limits = self._limits + [limit] * bool(stuck)
        return Reading(self._meter.records(readings) | facts, frozenset({"routes"} & facts.keys()), limits)

    def _query(self, *options: str) -> str:
        text = self._run(["ibqueryerrors", *options])
        # Without it, a port that is not listed may not have been asked.
        if "## Summary" not in text:
            raise UnavailableError(_NO_ACCESS)
        return text

    def _discover(self, now: float) -> Records:
        found = parse_discovery(self._run(["ibnetdiscover"]))
        if not found.cables:
            raise UnavailableError("ibnetdiscover finds no cable; is the adapter's port up?")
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
        records = self._subnet.records()
        return records | {"routes": self._read_routes(records)}

    def _read_routes(self, records: Records) -> list[Record]:
        switches = [device for device in records["devices"] if device["role"] == "switch"]
        self._limits = []
        if self._balancing == "adaptive":
            return []
        if self._balancing == "auto" and all(switch["load_balancing"] for switch in switches):
            self._limits.append(_ADAPTIVE)
            return []
        if (size := len(switches) * len(records["ports"])) > self._config.most_routes:
            self._limits.append(
                f"The forwarding tables are not read; set collect.infiniband.most_routes = {size}."
            )
            return []
        try:
            dumped, _ = tables.parse_tables(self._run(["dump_fts"]))
        except UnavailableError as error:
            self._limits.append(f"The forwarding tables may be out of date: {error}.")
        else:
            # A table that is cut short leaves the last whole one in force.
            for table in (table for table in dumped if table.whole):
                self._routes[table.guid] = tables.route_records(table, self._subnet.device(table.guid))
        in_use = (routes for guid, routes in self._routes.items() if guid in self._subnet.nodes)
        return [dict(route) for routes in in_use for route in routes]
