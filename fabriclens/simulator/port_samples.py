"""A scene's port counters and sampled flows."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.model.grouping import grouped
from fabriclens.model.records import PORT_COUNTERS
from fabriclens.simulator.conditions import CONGESTION_COUNTERS, add_glitches
from fabriclens.simulator.contention import Regime, by_link
from fabriclens.simulator.polls import Columns, Polls, stacked
from fabriclens.simulator.scene import Scene

PACKET_BYTES = 4160
TICKS_PER_S, FRAMES_PER_PAUSED_S = 4e8, 3e4
SAMPLES_PER_FLOW_S = 0.25


def sample(scene: Scene, polls: Polls) -> Iterator[tuple[str, Columns]]:
    by_device = grouped((device, port) for port, (device, _) in enumerate(scene.fabric.ports))
    links = len(scene.fabric.ports)
    # Even a healthy busy link marks and is paused now and then, and some far more than others.
    restless = polls.chance.lognormal(-1, 1.3, links).clip(max=6)
    rates = [_link_rates(scene, regime, restless) for regime in scene.regimes]
    devices = [_device(scene, polls, device, ports, rates) for device, ports in by_device.items()]
    yield "port_samples", stacked(devices)
    if scene.polling.flow_samples and (flows := list(_flows(scene, polls))):
        yield "flow_samples", stacked(flows)


def _link_rates(scene: Scene, regime: Regime, restless: Floats) -> dict[str, Floats]:
    """Each link's counters per byte that it sends, and its levels."""
    links, faults = len(restless), regime.faults
    background = by_link(faults, "background", links)
    duty = regime.rate / (np.array(scene.fabric.gbps) * 125e6 * np.maximum(regime.speed, 0.01))
    storm = by_link(faults, "pause", links)
    pfc_only = scene.fabric.design.technology == "pfc"
    marked = 0.02 * restless * duty + (0.6 if pfc_only else 0.15) * regime.queueing
    marked += 0.2 * regime.held * pfc_only + 0.1 * storm + 0.5 * (background > 0.9)
    return {
        "marked": np.minimum(marked, 1) / PACKET_BYTES,
        "held": (np.maximum(regime.held - storm, 0) + 0.002 * restless * duty) / np.maximum(regime.rate, 1),
        "damaged": by_link(faults, "damage", links) / PACKET_BYTES,
        "vanished": by_link(faults, "loss", links) / PACKET_BYTES,
        "overflowed": (by_link(faults, "overflow", links) + 0.02 * (background > 0.9)) / PACKET_BYTES,
        "resent": regime.lost / PACKET_BYTES,
        "notified": (0.01 * restless * duty + 0.1 * regime.notified) / PACKET_BYTES,
        "storm": storm,
        "background": background * np.array(scene.fabric.gbps) * 125e6,
        "queue": (2e4 + 4e6 * np.minimum(marked + regime.held / 4 + regime.queueing / 2, 0.4))
        * (regime.rate + background > 0),
    }


def _device(
    scene: Scene, polls: Polls, device: str, ports: list[int], rates: list[dict[str, Floats]]
) -> Columns:
    fabric, edges, refreshes = scene.fabric, polls.edges(device), polls.refreshes(device)
    # Each port's own direction, then the one that it receives.
    links, count = np.array([*ports, *map(fabric.peer, ports)]), len(ports)
    totals: dict[str, Floats] = defaultdict(lambda: np.zeros((len(links), len(edges) - 1)))
    for span, regime, rate in zip(itertools.pairwise(scene.changes), scene.regimes, rates, strict=True):
        times = np.clip(refreshes, *span)
        transfers = np.diff([np.interp(times, *t.curve) for t in scene.timelines])
        sent = regime.bytes[:, links].T @ transfers + np.outer(rate["background"][links], np.diff(times))
        totals["bytes"] += sent
        for name in ("marked", "held", "damaged", "vanished", "overflowed", "resent", "notified"):
            totals[name] += sent * rate[name][links, None]
        totals["held"] += np.outer(rate["storm"][links], np.diff(times))
        totals["queue"] = np.maximum(
            totals["queue"], np.outer(rate["queue"][links], np.diff(times) > 0) * (sent > 0)
        )
    speeds = np.array([regime.speed[ports] for regime in scene.regimes]).T
    falls = np.zeros((count, len(edges) - 1))
    for change, fell in zip(
        scene.changes[1:-1], ((speeds[:, 1:] == 0) & (speeds[:, :-1] > 0)).T, strict=True
    ):
        falls[fell] += np.diff(refreshes > change)

    def noisy(values: Floats, spread: float) -> Floats:
        return values * polls.chance.lognormal(0, spread, values.shape)

    def counted(values: Floats) -> Floats:
        return polls.chance.poisson(values).astype(np.float64)

    interval, design, host = edges[1] - edges[0], fabric.design, device in fabric.hosts
    own, other = slice(0, count), slice(count, None)
    covered_s = np.diff(refreshes) if scene.conditions.cached_counters else interval
    held, absent = np.minimum(noisy(totals["held"], 0.1), covered_s), np.full_like(falls, np.nan)
    arrived = totals["bytes"][other] - (totals["damaged"][other] + totals["vanished"][other]) * PACKET_BYTES
    counters = {
        "tx_bytes": np.rint(totals["bytes"][own]),
        "rx_bytes": np.rint(arrived),
        "tx_packets": np.rint(totals["bytes"][own] / PACKET_BYTES),
        "rx_packets": np.rint(arrived / PACKET_BYTES),
        "rx_errors": counted(totals["damaged"][other] + 400 * falls),
        "rx_discards": counted(totals["overflowed"][other]),
        "link_downs": falls,
        "gbps": speeds[:, np.searchsorted(scene.changes, edges[1:], side="right") - 1]
        * np.array(fabric.gbps)[ports, None],
        "retransmits": counted(totals["resent"][own]) if host else absent,
        "pcie_gbps": _pcie(scene, device, ports, edges) if host else absent,
    }
    if design.technology == "infiniband":
        counters["xmit_wait"] = np.rint(held[own] * TICKS_PER_S)
    else:
        counters["ecn_marked"] = absent if host else counted(noisy(totals["marked"][own], 0.15))
        counters["queue_max_bytes"] = absent if host else np.rint(noisy(totals["queue"][own], 0.15))
        unit = "frames" if scene.polling.pause_frames_only else "s"
        paused = counted(held * FRAMES_PER_PAUSED_S) if unit == "frames" else held.round(3)
        counters |= {f"pause_received_{unit}": paused[own], f"pause_sent_{unit}": paused[other]}
        if design.technology == "dcqcn":
            counters["cnp_received"] = counted(noisy(totals["notified"][own], 0.15)) if host else absent
    if scene.conditions.plain_switches and not host:
        counters |= {name: absent for name in counters if name.startswith(CONGESTION_COUNTERS)}
    if scene.conditions.glitches:
        amounts = {name: values for name, values in counters.items() if name in PORT_COUNTERS}
        add_glitches(amounts, interval, scene.chance_of(f"glitches of {device}"))
    kept = polls.arrives(len(edges) - 1) & polls.answers(device)
    return {
        "ts": np.tile(edges[1:][kept] + polls.offset[device], count),
        "interval_s": interval,
        "device": device,
        "port": np.repeat([fabric.ports[port][1] for port in ports], kept.sum()),
    } | {name: values[:, kept].ravel() for name, values in counters.items()}


def _pcie(scene: Scene, device: str, ports: list[int], edges: Floats) -> Floats:
    fabric = scene.fabric
    usual = np.where([fabric.plane[port] is None for port in ports], np.nan, 1.26 * fabric.design.gbps)
    gbps = usual[:, None] * np.ones(len(edges) - 1)
    for fault in scene.faults:
        for (host, nic), share in fault.pcie.items():
            for port in fabric.members[host, nic] if fabric.hosts[host] == device else ():
                gbps[ports.index(port), [fault.active_at(time) for time in edges[1:]]] *= share
    return gbps


def _flows(scene: Scene, polls: Polls) -> Iterator[Columns]:
    fabric = scene.fabric
    for (start, end), regime in zip(itertools.pairwise(scene.changes), scene.regimes, strict=True):
        bytes_per_sample = fabric.design.gbps * 125e6 * 0.3 / SAMPLES_PER_FLOW_S
        for number, (flow, paths) in enumerate(zip(scene.flows, regime.routes, strict=True)):
            curve = scene.timelines[flow.job].curve
            first, last = np.interp([start, end], *curve)
            for inbound, outbound in (hop for path in paths for hop in itertools.pairwise(path)):
                if samples := polls.chance.poisson(
                    (last - first) * flow.bytes / len(paths) / bytes_per_sample
                ):
                    times = np.interp(polls.chance.uniform(first, last, samples), *curve[::-1])
                    yield {
                        "ts": times + polls.offset[fabric.device(outbound)],
                        "device": fabric.device(outbound),
                        "src_ip": fabric.address(*flow.source),
                        "dst_ip": fabric.address(*flow.target),
                        "bytes": round(bytes_per_sample),
                        "in_port": fabric.ports[fabric.peer(inbound)][1],
                        "out_port": fabric.ports[outbound][1],
                        "dst_qp": number,
                    }
