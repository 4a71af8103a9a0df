"""Links that are down, flap or run slow, and NICs that are gone or on a narrow bus."""

import itertools
from collections.abc import Mapping

import numpy as np

from fabriclens.correlator.causes import link_degraded, pcie_degraded
from fabriclens.correlator.topology.graph import Port
from fabriclens.health.nics import Nics
from fabriclens.health.node_report import NodeReport
from fabriclens.health.peer_baseline import family, lacks_some, usual_values
from fabriclens.model import units

MIN_FLAPPING_FALLS = 3  # fewer may be a reboot or a reseated cable
# A port that is being set up is down or slow for a moment.
LASTING_BINS = 2


def check_links(nics: Nics, reports: Mapping[str, NodeReport]) -> None:
    links = _Links(nics)
    by_host = {host: list(ports) for host, ports in itertools.groupby(nics.ports, lambda port: port.device)}
    up = {host: sum(bool(links.speed(port)) for port in ports) for host, ports in by_host.items()}
    usually_up = usual_values((family(host), count or None) for host, count in up.items())
    for host, ports in by_host.items():
        report, reporting = reports[host], list(filter(nics.is_fresh, ports))
        report.links = sum(links.speed(port) != 0 for port in reporting)
        for port in ports:
            links.check_state(port, report)
            links.check_falls(port, report)
            links.check_speed(port, ports, report)
            links.check_bus(port, ports, report)
            if reporting and port in nics.last and port not in reporting and port in nics.topology.peers:
                report.fail("nic_missing", port.name, f"{nics.name(port)} has vanished from the node")
        explained = any(problem.kind in ("link_down", "nic_missing") for problem in report.problems)
        if reporting and not explained and lacks_some(up[host], usual := usually_up.get(family(host))):
            text = f"it has {units.count(up[host], 'link')} up, and nodes like it have {usual}"
            report.fail("nic_missing", "", text, "warning")


class _Links:
    def __init__(self, nics: Nics) -> None:
        self._nics, self._rows = nics, {port: row for row, port in enumerate(nics.ports)}
        self._speeds = nics.counters.gbps(nics.ports)
        self._falls, self._far_falls = (
            np.rint(np.nansum(nics.amounts("link_downs", far=far), axis=1)) for far in (False, True)
        )
        # A bin in which the speed changed holds a blend, so only a steady one counts.
        far = nics.counters.far_end("gbps", nics.ports)[:, -LASTING_BINS - 1 :].round(3)
        steady = np.fmax.reduce(far, axis=1) == np.fmin.reduce(far, axis=1)
        self._now = {port: float(np.nanmax(far[row])) for port, row in self._rows.items() if steady[row]}
        self._now |= {
            p: gbps for p in filter(nics.is_fresh, nics.ports) if (gbps := nics.last[p].gbps) is not None
        }
        self._usual = usual_values((self._kind(port), gbps) for port, gbps in self._now.items())
        self._usual_bus = usual_values((self._kind(port), self._bus(port)) for port in nics.ports)

    @staticmethod
    def _kind(port: Port) -> tuple[str, str]:
        return family(port.device), port.name

    def speed(self, port: Port) -> float | None:
        """Now, by the node itself, or else by its switch."""
        return self._now.get(port)

    def _bus(self, port: Port) -> float | None:
        return self._nics.last[port].pcie_gbps if self._nics.is_fresh(port) else None

    def _is_proven(self, port: Port, most_gbps: float) -> bool:
        """The node says so itself, and has for a while. A switch alone also sees a reboot."""
        recent = self._speeds[self._rows[port], -LASTING_BINS:]
        lasting = recent[0] <= most_gbps + 1e-6 and not (recent > most_gbps + 1e-6).any()
        return bool(lasting) and self._nics.is_fresh(port)

    def check_state(self, port: Port, report: NodeReport) -> None:
        nics, speed = self._nics, self.speed(port)
        if speed != 0:
            if speed and nics.is_fresh(port):
                report.passes("link_down", port.name)
            return
        usual, text = self._usual.get(self._kind(port)), f"{nics.name(port)} is down"
        was_up = bool((self._speeds[self._rows[port]] > 0).any())
        if port not in nics.topology.peers:
            if was_up or usual:
                report.fail("link_down", port.name, text, "critical" if usual else "warning")
        elif any(map(self.speed, nics.topology.bond_mates(port))):
            report.fail("link_down", port.name, f"{text}; its bond goes on without it", "warning")
        elif usual == 0 and not was_up:
            report.fail("link_down", port.name, f"{text}, as on most nodes like it", "warning")
        else:
            report.fail("link_down", port.name, text, hard=bool(was_up or usual) and self._is_proven(port, 0))

    def check_falls(self, port: Port, report: NodeReport) -> None:
        own, far = (int(falls[self._rows[port]]) for falls in (self._falls, self._far_falls))
        falls, window = max(own, far), units.duration(self._nics.cluster.end - self._nics.cluster.start)
        text = f"{self._nics.name(port)} fell {units.count(falls, 'time')} in {window}"
        if falls >= MIN_FLAPPING_FALLS:
            report.fail("link_flapping", port.name, text, hard=own >= MIN_FLAPPING_FALLS)
        elif falls and self.speed(port) != 0:
            report.fail("link_flapping", port.name, text, "warning")
        elif self.speed(port) and self._nics.is_fresh(port):
            report.passes("link_flapping", port.name)

    def check_speed(self, port: Port, siblings: list[Port], report: NodeReport) -> None:
        if not (speed := self.speed(port)):
            return
        nics, kept = self._nics, 1 - link_degraded.MIN_SHORTFALL_SHARE
        usual, nominal = self._usual.get(self._kind(port)), nics.topology.nominal_gbps.get(port)
        runs = f"{nics.name(port)} runs at {units.number(speed)} Gb/s"
        if nominal and speed <= kept * nominal:
            # If all of its kind do, the plan is wrong.
            planned, text = usual != speed, f"{runs} of {units.number(nominal)}"
        elif usual and speed <= kept * usual:
            # If all of its ports do, it has an older kind of NIC.
            planned = any(self.speed(other) == usual for other in siblings)
            text = f"{runs}, and on nodes like it at {units.number(usual)}"
        else:
            if (nominal or usual) and nics.is_fresh(port):
                report.passes("link_slow", port.name)
            return
        hard = planned and self._is_proven(port, speed)
        report.fail("link_slow", port.name, text, "critical" if planned else "warning", hard=hard)

    def check_bus(self, port: Port, siblings: list[Port], report: NodeReport) -> None:
        bus, usual = self._bus(port), self._usual_bus.get(self._kind(port))
        if not bus or not usual:
            return
        # A bus that carries the port's whole speed is no fault.
        if bus > (1 - pcie_degraded.MIN_SHORTFALL_SHARE) * usual or bus >= (self.speed(port) or np.inf):
            report.passes("nic_pcie", port.name)
            return
        alone = any(self._bus(other) == usual for other in siblings)
        text = (
            f"the PCIe link of {port.name} carries {units.number(bus)} Gb/s, "
            f"and on nodes like it {units.number(usual)}"
        )
        report.fail("nic_pcie", port.name, text, "critical" if alone else "warning", hard=alone)
