"""More traffic than an egress port can carry.

The root is not the port with the most marks or the deepest queue: held ports mark and queue too.
It is the one that got fuller, shows a queue, and is not itself held.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fabriclens.correlator.aggressors import find_aggressors
from fabriclens.correlator.backpressure import (
    PauseTree,
    describe_hold,
    hold_rise,
    holds_own_nics,
    stretches_to_trace,
    trace,
)
from fabriclens.correlator.evidence import VALUE, against_usual, exposure_doubts, exposure_evidence
from fabriclens.correlator.grid import Mask, quantile, ratio
from fabriclens.correlator.suspects import Explanation, Suspect, when_raised
from fabriclens.correlator.topology import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.verdict import Cause
from fabriclens.store.series import Floats

# Each sign of a queue: the level from which it is faint, and that from which it is plain.
SIGNS = {"marks": (5e-4, 0.01), "drops": (2e-4, 5e-4), "queue": (50e3, 250e3)}
# A link that merely got busier shows faint signs too, so those must rise much further.
FAINT_RISE, PLAIN_RISE = 10, 1.8
BUSY, FULL = 0.6, 0.88
LEAST_FOREIGN = 0.17
# A port that is held this much, against the pauses that its switch sends, only passes them on.
PASSED_ON = 0.6
LEAST_ADDED = 0.5
# With less than this share of the root's load on the other paths, the hash is to blame.
COLLISION_SHARE = 0.7
TIE_BREAK = 0.3
MOST_PER_STRETCH = 5


@dataclass(frozen=True)
class Overfed:
    port: Port
    signals: list[Floats]
    """The series that show when it was overfed, the most telling first."""
    strength: float
    direct: bool
    """Its own queue was measured."""


def find(window: StepWindow) -> Iterator[Suspect]:
    for during in stretches_to_trace(window):
        tree = trace(window, during)
        if not _may_have_felt(window, tree, during):
            continue
        candidates = overfed_ports(window, _within_reach(window, tree, during), tree, during)
        exposed = (root for root in candidates if _reaches_job(window, root.port, tree, during))
        for root, _ in zip(exposed, range(MOST_PER_STRETCH), strict=False):
            active = when_raised(root.signals, during, window.quiet & ~during, window.grid, window.interval_s)
            yield Suspect(
                Cause.CONGESTION,
                root.port.location,
                _bridged(window, active, root.signals[0]),
                partial(_explain, window, root.port, tree, root.direct),
                strength=root.strength,
                plain=root.direct
                and bool(window.grid.mean(window.counters.load([root.port])[0], during) >= FULL),
            )
    yield from _steadily_shared(window)


def _may_have_felt(window: StepWindow, tree: PauseTree, during: Mask) -> bool:
    """Congestion slows a sender by notices, pauses or loss. Where NICs count those, one must have risen."""
    counters, nics = window.counters, window.nics
    counted = False
    for measure in ("cnp_received", "retransmits", "xmit_wait"):
        now, usual = window.contrast(counters.per_packet(measure, nics), during)
        if ((now > 1.5 * usual) & (now > 1e-5)).any():
            return True
        counted |= measure != "retransmits" and bool(np.isfinite(now).all())
    # A job that shares a NIC is slowed inside the host, where nothing is counted.
    shares = any(
        other.job != window.layout.job
        for host in window.layout.hosts
        for other in window.cluster.tenants.get(host, ())
        if window.grid.mask([(other.start, other.end)])[during].any()
    )
    return bool(tree.held) or not counted or shares or any(window.topology.bond_mates(nic) for nic in nics)


def _within_reach(window: StepWindow, tree: PauseTree, during: Mask) -> list[Port]:
    topology = window.topology
    beyond = (
        port for device in tree.pressure if device not in topology.hosts for port in topology.ports_of(device)
    )
    return sorted({*window.traffic.exposure(during).shares, *beyond} & topology.peers.keys())


def _reaches_job(window: StepWindow, port: Port, tree: PauseTree, during: Mask) -> bool:
    return _pressed(tree, port) or window.traffic.basis(port, during) is not None


def _pressed(tree: PauseTree, port: Port) -> bool:
    return tree.pressure.get(port.device, 0) > 0.25 * tree.strongest


def _queue_signs(window: StepWindow, ports: Sequence[Port]) -> dict[str, Floats]:
    counters = window.counters
    return {
        "marks": counters.per_packet("ecn_marked", ports),
        "queue": counters.own("queue_max_bytes", ports),
        "drops": counters.per_packet("tx_discards", ports),
    }


def overfed_ports(window: StepWindow, ports: Sequence[Port], tree: PauseTree, during: Mask) -> list[Overfed]:
    """Those that got fuller and queued in this time, the likeliest root first."""
    loads = window.counters.load(ports)
    load, usual_load = window.contrast(loads, during)
    deficit = float(window.grid.mean(window.deficit, during))
    pressure = np.array([tree.pressure.get(port.device, 0) for port in ports])
    held = np.nan_to_num(hold_rise(window, ports, during, steady=False))
    # A bottleneck is busier than before, by a good part of the time that the job lost.
    added = load - usual_load * (1 - deficit)
    fuller = (load >= 0.93 * usual_load) & (added >= LEAST_ADDED * deficit) & (load > 0.02)
    on_host = np.array([port.device in window.topology.hosts for port in ports], bool)
    # A port that is a little held but far fuller is a bottleneck of its own.
    free = on_host | (held <= np.maximum(PASSED_ON * pressure, 0.03 * tree.strongest))
    free |= (held <= 2 * pressure) & (load - usual_load >= np.maximum(3 * held, deficit))
    crossed = window.traffic.exposure(during).shares
    signs = _queue_signs(window, ports)
    contrasts = {name: window.contrast(series, during) for name, series in signs.items()}
    candidates = fuller & free
    amounts = [np.nan_to_num(np.subtract(*contrast)) for contrast in contrasts.values()] + [pressure - held]
    queueing = np.mean([np.maximum(a, 0) / max(a[candidates].max(initial=0), 1e-12) for a in amounts], axis=0)
    found = []
    for row in np.flatnonzero(candidates).tolist():
        port = ports[row]
        rises = [
            name
            for name, (now, usual) in contrasts.items()
            if now[row] >= SIGNS[name][0]
            and not now[row] < (PLAIN_RISE if now[row] >= SIGNS[name][1] else FAINT_RISE) * usual[row]
        ]
        grew = load[row] - usual_load[row]
        # Of two equally full links on one path, the first holds the queue and sends the pauses.
        strength = float(load[row] + grew / 2 + TIE_BREAK * (queueing[row] + (port in crossed) / 2))
        strength += TIE_BREAK / 4 * (window.topology.cable(port)[0] == port)
        queue_measured = np.isfinite([contrasts[name][0][row] for name in ("marks", "queue")]).any()
        if rises:
            # Amounts show how much of a sample was congested; shares and peaks only that some of it was.
            amounts_first = [signs[name][row] * loads[row] for name in rises if name != "queue"]
            timing = [*amounts_first, loads[row], *(signs[name][row] for name in rises)]
            if not queue_measured:
                timing.insert(0, _foreign_share(window, port))
            found.append(Overfed(port, timing, strength, direct=True))
        elif port.device in window.topology.hosts:
            if (skew := _bond_skew(window, port, during)) is not None:
                found.append(Overfed(port, [skew], strength + 1.5 * TIE_BREAK, direct=True))
            elif load[row] >= FULL and grew >= 0.05 and not held[row]:
                found.append(Overfed(port, [loads[row]], strength, direct=False))
        elif _pressed(tree, port) and not queue_measured and grew >= max(0.03, 0.1 * usual_load[row]):
            found.append(
                Overfed(
                    port, [_pressure_signal(window, port, tree, loads[row], during)], strength, direct=True
                )
            )
        elif not queue_measured and load[row] >= BUSY and _joined_by_others(window, port, during):
            found.append(Overfed(port, [_foreign_share(window, port)], strength, direct=False))
        elif load[row] >= FULL and grew >= 0.04:
            found.append(Overfed(port, [loads[row]], strength, direct=False))
    return sorted(found, key=lambda root: -root.strength)


def _pressure_signal(window: StepWindow, port: Port, tree: PauseTree, load: Floats, during: Mask) -> Floats:
    """InfiniBand counts no queue: the senders wait while the port is fuller than usual."""
    inbound = [held for held in tree.held if window.topology.peers[held].device == port.device]
    waits = window.counters.held([max(inbound, key=lambda held: tree.held[held])])[0]
    now, usual = window.contrast(load, during)
    return np.where(window.grid.smooth(load, 3 * window.interval_s) < 0.7 * usual + 0.3 * now, 0, waits)


def _bond_skew(window: StepWindow, port: Port, during: Mask) -> Floats | None:
    """A member's share of its bond's traffic, if that rose: a host counts no queue of its own."""
    if not (mates := window.topology.bond_mates(port)):
        return None
    sent = window.counters.sent([port, *mates])
    share = ratio(sent[0], sent.sum(axis=0))
    now, usual = window.contrast(share, during)
    return share if now >= 1.3 * usual else None


def _bridged(window: StepWindow, active: Mask, signal: Floats) -> Mask:
    """Congestion lets up while either job writes a checkpoint; that does not end the episode."""
    grid = window.grid
    pauses = grid.widen(~window.judged, window.interval_s) | np.isnan(signal)
    gaps = [(a, b) for a, b in grid.spans(~active) if a > window.start and b < window.end]
    return active | grid.mask(gap for gap in gaps if pauses[grid.mask([gap])].all())


def _steadily_shared(window: StepWindow) -> Iterator[Suspect]:
    """With no healthy time: a link that is never idle, and that another job is known to feed."""
    during = window.judged
    tree = trace(window, during, steady=True)
    ports = _within_reach(window, tree, during)
    load = quantile(window.counters.load(ports)[:, during].T, 0.25)
    for row in np.flatnonzero(load >= FULL):
        port = ports[row]
        basis = window.traffic.basis(port, during)
        held = _pressed(tree, port) and holds_own_nics(window, during)
        exposed = (
            held or basis in ("seen", "routed") or (basis and _holds_nics_on(window, port.device, during))
        )
        if exposed and (
            window.grid.mean(_foreign_share(window, port), during) >= LEAST_FOREIGN
            or find_aggressors(window, port, during).certain
        ):
            yield Suspect(
                Cause.CONGESTION,
                port.location,
                np.ones_like(during),
                partial(_explain, window, port, tree, True),
                strength=float(load[row]),
                convincing=True,
                subject="steady",
            )


def _holds_nics_on(window: StepWindow, switch: str, during: Mask) -> bool:
    peers = window.topology.peers
    return holds_own_nics(
        window, during, [nic for nic in window.nics if nic in peers and peers[nic].device == switch]
    )


def _foreign_share(window: StepWindow, port: Port) -> Floats:
    """The least share of the link's traffic that cannot be this job's."""
    topology, counters = window.topology, window.counters
    lower = topology.cable(port)[0]
    near = [
        nic
        for nic in window.nics
        if nic == lower or (nic in topology.peers and topology.peers[nic].device == lower.device)
    ]
    links = [nic if port == lower else topology.peers[nic] for nic in near] or window.nics
    own, carried = counters.sent(links).sum(axis=0), counters.sent([port])[0]
    return np.maximum(1 - ratio(own, carried), 0)


def _joined_by_others(window: StepWindow, port: Port, during: Mask) -> bool:
    now, usual = window.contrast(_foreign_share(window, port), during)
    return bool(now - usual >= LEAST_FOREIGN)


def _explain(window: StepWindow, port: Port, tree: PauseTree, direct: bool, during: Mask) -> Explanation:
    topology, signs = window.topology, _queue_signs(window, [port])
    load = window.counters.load([port])[0]
    basis, feeding = window.traffic.basis(port, during), find_aggressors(window, port, during)
    evidence = [
        *against_usual(window, f"{topology.describe(port)} was {VALUE} full", load, during, units.percent),
        *against_usual(window, f"it marked {VALUE} of its packets", signs["marks"][0], during, units.percent),
        *against_usual(window, f"its queue reached {VALUE}", signs["queue"][0], during, units.size),
        *against_usual(
            window, f"it dropped {VALUE} of its packets", signs["drops"][0], during, units.percent
        ),
    ]
    if inbound := [held for held in tree.held if topology.peers[held].device == port.device]:
        evidence.append(
            "behind it, " + describe_hold(window, max(inbound, key=lambda held: tree.held[held]), during)
        )
    evidence += [exposure_evidence(basis), *feeding.evidence]
    others = np.sort(window.grid.mean(window.counters.load(topology.alternatives(port)), during))
    others = others[np.isfinite(others)]
    culprits = units.jobs(feeding.jobs) if feeding.jobs else "the other traffic"
    if len(others):
        evidence.append(f"its {units.count(len(others), 'other path')} ran at {others.mean():.0%}")
    if len(others) and others.mean() < COLLISION_SHARE * window.grid.mean(load, during):
        mechanism = "collision"
        action = "Spread the flows (NCCL_IB_QPS_PER_CONNECTION=4, adaptive routing, or another hash seed)"
        action += f", or move {culprits} off {port.device}." if feeding.jobs else "."
    elif topology.faces_host(port):
        mechanism = "incast"
        action = f"Many senders feed {topology.peers[port]}: stagger or rate-limit {culprits}, or give it its own NIC."
    else:
        mechanism = "oversubscription"
        action = (
            f"Every path at {port.device} is full: keep jobs under one switch, move {culprits}, or add links."
        )
    doubts = feeding.doubts + ([] if _pressed(tree, port) else exposure_doubts(basis))
    if not direct and not feeding.certain:
        doubts.append(
            f"{port.device} reports no queue depth, marks or drops that would confirm the congestion."
        )
    ranks = window.layout.ranks_near(port, topology) if basis else []
    return Explanation(evidence, action, ranks, feeding.jobs, mechanism, doubts)
