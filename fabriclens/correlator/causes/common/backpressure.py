"""Follow pauses and credit waits downstream, from a step's own links to where they begin."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.suspects import when_high
from fabriclens.correlator.thresholds import IDLE_LOAD_SHARE, STEADY_QUANTILE
from fabriclens.correlator.timegrid import average, quantile
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units

MIN_PAUSE_SHARE = 0.01  # Of time. Healthy RoCE links are paused for a few thousandths.
# Ticks and frames have no known length, so their rise over the usual level has to decide.
MIN_UNTIMED_SHARE, MIN_RISE_FACTOR = 1e-4, 2.0
PLAIN_RISE_SHARE = 0.2  # Of time. A link that is paused a lot already cannot be paused twice as much.
STEADY_HOLD_SHARE, STEADY_NIC_HOLD_SHARE = (
    0.12,
    0.025,
)  # Of time. With no healthy time, only this much counts.
START_SHARE = 0.02  # Of the rise on the step's most held link. One with less is not worth following.
FOLLOW_SHARE = 0.15  # Pauses thin out as they spread, but a port with far less is not where they came from.


@dataclass
class PauseTree:
    held: dict[Port, float] = field(default_factory=dict)
    """The held links that lead away from the step, with the rise in their hold."""
    pressure: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """For each device that they lead into, the largest of those rises."""

    @property
    def strongest(self) -> float:
        return max(self.held.values(), default=0)


def hold_rise(window: StepWindow, ports: Sequence[Port], during: Mask, steady: bool) -> Floats:
    """How much more each link was held than usual; 0 where not notably, NaN where not measured."""
    return notable_rise(window, window.counters.held(ports), window.counters.paused(ports), during, steady)


def notable_rise(window: StepWindow, held: Floats, paused: Floats, during: Mask, steady: bool) -> Floats:
    """`paused` is known where `held` is a measured share of time."""
    if steady:
        level = quantile(held[:, during].T, STEADY_QUANTILE)
        return np.where(level < STEADY_HOLD_SHARE, 0, level)
    now, usual = window.contrast(held, during)
    usual = np.nan_to_num(usual)
    timed = np.isfinite(paused).any(axis=1)
    is_multiple = (now >= MIN_RISE_FACTOR * usual) | (timed & (now - usual >= PLAIN_RISE_SHARE))
    slight = np.isfinite(now) & (
        (now - usual < np.where(timed, MIN_PAUSE_SHARE, MIN_UNTIMED_SHARE)) | ~is_multiple
    )
    return np.where(slight, 0, now - usual)


_traced: WeakKeyDictionary[StepWindow, dict[tuple[bytes, bool], PauseTree]] = WeakKeyDictionary()


def trace(window: StepWindow, during: Mask, *, steady: bool = False) -> PauseTree:
    """Remembered, as several causes ask for the same stretch."""
    known, key = _traced.setdefault(window, {}), (during.tobytes(), steady)
    if key not in known:
        known[key] = _trace(window, during, steady)
    return known[key]


def _trace(window: StepWindow, during: Mask, steady: bool) -> PauseTree:
    topology, tree = window.topology, PauseTree()
    ports = [port for port in window.examined_in(window.traffic.exposure(during)) if port in topology.peers]
    rises = hold_rise(window, ports, during, steady)
    least = START_SHARE * float(np.nan_to_num(rises).max(initial=0))
    reached = {port: float(rise) for port, rise in zip(ports, rises, strict=True) if rise > least}
    while reached:
        tree.held |= reached
        for port, rise in reached.items():
            device = topology.peers[port].device
            tree.pressure[device] = max(tree.pressure[device], rise)
        switches = {topology.peers[port].device for port in reached} - topology.hosts
        onward = ports_beyond(window, switches, apart_from=tree.held)
        rises = hold_rise(window, onward, during, steady)
        reached = {
            port: float(rise)
            for port, rise in zip(onward, rises, strict=True)
            if rise > FOLLOW_SHARE * tree.pressure[port.device] and _has_traffic(window, port)
        }
    return tree


def stretches_to_trace(window: StepWindow) -> list[Mask]:
    """The slowdowns, and bursts of back-pressure in which a coarse pace shows none by itself."""
    held = np.nan_to_num(window.counters.held(window.examined))
    worst = np.max(held - np.median(held, axis=1, keepdims=True), axis=0, initial=0)
    bursts = when_high(worst, STEADY_NIC_HOLD_SHARE, window.grid, window.judged) & window.judged
    unnoticed = window.pace and (bursts & window.quiet).sum() > 0.5 * bursts.sum()
    return [*window.stretches, bursts] if unnoticed else window.stretches


def holds_own_nics(window: StepWindow, during: Mask, nics: Sequence[Port] | None = None) -> bool:
    """Whether the step's NICs are held all the time. Unlike a held uplink, they have no room to spare."""
    held = quantile(
        window.counters.held(window.examined_nics if nics is None else nics)[:, during].T, STEADY_QUANTILE
    )
    return bool((held >= STEADY_NIC_HOLD_SHARE).any())


def steadily_paused(window: StepWindow) -> list[Port]:
    """The step's NICs that are paused all along, by switches that show no pauses of their own."""
    nics, counters, topology = window.examined_nics, window.counters, window.topology
    level = quantile(counters.own("pause_received_s", nics)[:, window.judged].T, STEADY_QUANTILE)
    paused = [nic for nic, share in zip(nics, level, strict=True) if share >= STEADY_HOLD_SHARE]
    switch_ports = [port for port in window.examined if port.device not in topology.hosts]
    names = ("pause_received_s", "pause_received_frames")
    is_blind = paused and not any(np.isfinite(counters.own(name, switch_ports)).any() for name in names)
    return paused if is_blind and len(window.placement.hosts) > 1 else []


def ports_reached(window: StepWindow) -> set[Port]:
    """The ports of every device from which back-pressure reached the step, in a slowdown or all along."""
    trees = [trace(window, stretch) for stretch in window.stretches]
    trees.append(trace(window, window.judged, steady=True))
    return set(ports_beyond(window, {device for tree in trees for device in tree.pressure}))


def ports_beyond(window: StepWindow, devices: set[str], apart_from: Container[Port] = ()) -> list[Port]:
    ports = (port for device in sorted(devices) for port in window.topology.ports_of(device))
    return window.worth_reading([port for port in ports if port not in apart_from])


def _has_traffic(window: StepWindow, port: Port) -> bool:
    """A paused port with nothing to send holds nobody up."""
    return not average(window.counters.load([port])[0]) <= IDLE_LOAD_SHARE


def describe_hold(window: StepWindow, port: Port, during: Mask) -> str:
    """In the unit that the device counts."""
    counters = window.counters
    for series, wording, show in (
        (counters.paused([port]), "was paused {} of the time", units.percent),
        (counters.own("xmit_wait", [port]), "waited for credits {} ticks/s", units.number),
        (counters.pause_frames([port]), "received {} pause frames/s", units.number),
    ):
        now, usual = window.contrast(series[0], during)
        if np.isfinite(now):
            normal = f" (usually {show(float(usual))})" if np.isfinite(usual) else ""
            return f"{window.topology.describe(port)} {wording.format(show(float(now)))}{normal}"
    return f"{port} reports no pauses"
