"""A NIC or switch does not drain, and pauses the fabric behind it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.backpressure import (
    PauseTree,
    describe_hold,
    hold_rise,
    holds_own_nics,
    notable_rise,
    stretches_to_trace,
    trace,
)
from fabriclens.correlator.causes.common.bottlenecks import overfed_ports, shows_its_holds
from fabriclens.correlator.causes.common.evidence import VALUE, against_usual
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import Cause

ROOT_SHARE = 0.3  # The root holds its link at least this much, against the worst link that it reaches.
PASSED_ON_SHARE = 0.3  # A switch whose ports are held this much, against the pauses it sends, passes them on.
MIN_PAUSE_SHARE = 0.03  # Of time. A storm is far above the few thousandths of a healthy link.
PLAIN_STORM_SHARE = 0.3  # Of time. An overfed port that is not seen pauses less.
ONSET_SHARE = 0.3  # Of its rise. A sample with this much holds a part of the storm.
# A port that is full and queues has this strength, and explains a storm if it was so for most of it.
OVERFED_STRENGTH, OVERFED_TIME_SHARE = 1.0, 0.8
# A job cannot lose far more time than the root is paused; for ticks and frames the scale is a guess.
MAX_COST_FACTOR, FRAMES_COST_FACTOR, TICKS_COST_FACTOR = 4, 20, 25


@finds(Cause.PFC_STORM, order=50)
def find(window: StepWindow) -> Iterator[Suspect]:
    for stretch in stretches_to_trace(window):
        yield from storms(window, stretch, steady=False)
        yield from _uncabled_storms(window, stretch, steady=False)
    yield from storms(window, window.judged, steady=True)
    yield from _uncabled_storms(window, window.judged, steady=True)


def storms(window: StepWindow, during: Mask, *, steady: bool) -> Iterator[Suspect]:
    tree = trace(window, during, steady=steady)
    for port, rise in tree.held.items():
        timed = np.isfinite(window.counters.paused([port])).any()
        if rise < max(ROOT_SHARE * tree.strongest, MIN_PAUSE_SHARE if timed else 0):
            continue
        at_host = window.topology.faces_host(port)
        if at_host or (not steady and _starts_at_switch(window, port, tree, during)):
            held = window.counters.held([port])[0]
            in_ticks = np.isfinite(window.counters.own("xmit_wait", [port])).any()
            usual = 0 if steady else float(np.nan_to_num(window.contrast(held, during)[1]))
            yield Suspect(
                Cause.PFC_STORM,
                window.topology.peers[port].location,
                when_high(held, usual + ONSET_SHARE * rise, window.grid, window.judged | during),
                partial(_explain, window, port, tree),
                strength=rise,
                most_deficit=rise
                * (MAX_COST_FACTOR if timed else TICKS_COST_FACTOR if in_ticks else FRAMES_COST_FACTOR),
                # A switch is named only for want of another source.
                vouched_deficit=1 if at_host or rise >= PLAIN_STORM_SHARE else 0,
                severe=steady
                and (window.topology.peers[port] in window.nics or holds_own_nics(window, during)),
                indirect=not at_host,
            )


def _uncabled_storms(window: StepWindow, during: Mask, *, steady: bool) -> Iterator[Suspect]:
    """With no cable to follow, a NIC's own count still shows a root: a host passes on nobody's pauses."""
    nics = [nic for nic in window.examined_nics if nic not in window.topology.peers]
    if not nics or not window.placement.uses_network:
        return
    pausing, seconds = window.counters.pausing(nics), window.counters.own("pause_sent_s", nics)
    timed = np.isfinite(seconds).sum(axis=1) > 0
    rises = np.nan_to_num(notable_rise(window, pausing, seconds, during, steady))
    # Where the job's NICs are held far more than this one pauses, the root lies elsewhere.
    strongest = np.nanmax([*rises, *hold_rise(window, window.examined_nics, during, steady)])
    least = np.maximum(ROOT_SHARE * strongest, MIN_PAUSE_SHARE * timed)
    for row in np.flatnonzero((rises > 0) & (rises >= least)):
        rise = float(rises[row])
        usual = 0 if steady else float(np.nan_to_num(window.contrast(pausing[row], during)[1]))
        yield Suspect(
            Cause.PFC_STORM,
            nics[row].location,
            when_high(pausing[row], usual + ONSET_SHARE * rise, window.grid, window.judged | during),
            partial(_explain_uncabled, window, nics[row]),
            strength=rise,
            most_deficit=rise * (MAX_COST_FACTOR if timed[row] else FRAMES_COST_FACTOR),
            severe=steady,
        )


def has_a_queue_behind_it(storm: Suspect, others: Sequence[Suspect]) -> bool:
    """A switch seems to pause for no reason, while it is overfed or a port further on is plainly full."""
    if storm.cause is not Cause.PFC_STORM or not storm.indirect or not storm.location:
        return False
    return any(
        other.cause is Cause.CONGESTION
        and other.location
        and (other.location.device == storm.location.device or other.plain)
        and (other.active & storm.active).sum() >= OVERFED_TIME_SHARE * storm.active.sum()
        and other.strength >= OVERFED_STRENGTH
        for other in others
    )


def _starts_at_switch(window: StepWindow, port: Port, tree: PauseTree, during: Mask) -> bool:
    """The switch pauses its peer although none of its own ports is held or overfed."""
    switch = window.topology.peers[port].device
    onward = window.topology.ports_of(switch)
    rises = hold_rise(window, onward, during, steady=False)
    passed_on = np.nansum(rises) >= PASSED_ON_SHARE * tree.held[port]
    return shows_its_holds(window, switch, during) and not (
        passed_on or overfed_ports(window, onward, tree, during)
    )


def _starts_at(nic: Port) -> str:
    return f"it starts at the NIC {nic}, which does not drain what it receives"


def _check_nic(nic: Port) -> str:
    return (
        f"Check {nic}: its PCIe link, memory bandwidth, driver and firmware. "
        "Drain the host, and turn on the PFC watchdog."
    )


def _explain_uncabled(window: StepWindow, nic: Port, during: Mask) -> Explanation:
    seconds, frames = (window.counters.own(name, [nic])[0] for name in ("pause_sent_s", "pause_sent_frames"))
    line = partial(against_usual, window, during)
    evidence = line(f"{nic} paused its switch {VALUE} of the time", seconds, units.percent)
    evidence = evidence or line(f"{nic} sent {VALUE} pause frames/s", frames, units.number)
    ranks = window.placement.ranks_near(nic, window.topology)
    return Explanation([*evidence, _starts_at(nic)], _check_nic(nic), ranks)


def _explain(window: StepWindow, held: Port, tree: PauseTree, during: Mask) -> Explanation:
    topology = window.topology
    root = topology.peers[held]
    evidence = [
        describe_hold(window, held, during),
        f"the back-pressure reached {units.count(len(tree.held), 'link')} on the job's paths or after them",
    ]
    if root.device in topology.hosts:
        evidence.append(_starts_at(root))
        action, doubts = _check_nic(root), []
    else:
        evidence.append(f"no port of {root.device} was held or overfed, so no queue explains its pauses")
        action = f"Check the buffers and PFC settings of {root}, or shut the port; turn on the PFC watchdog."
        doubts = ["A switch is named because nothing else explains its pauses."]
    fired = [Port(e.device, e.component) for e in window.events if e.kind == "pfc_watchdog"]
    if times := sum(port in (held, root) for port in fired):
        evidence.append(f"the PFC watchdog fired {units.count(times, 'time')} on this link")
    own = [port for port in (*tree.held, root) if port in window.nics]
    ranks = {rank for port in own for rank in window.placement.ranks_near(port, topology)}
    return Explanation(evidence, action, sorted(ranks), doubts=doubts)
