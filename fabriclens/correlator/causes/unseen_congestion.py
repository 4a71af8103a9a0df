"""The step's NICs were paused or told to slow down, by a port that is not measured or not on the map."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.backpressure import (
    describe_hold,
    hold_rise,
    ports_beyond,
    steadily_paused,
)
from fabriclens.correlator.causes.common.bottlenecks import FULL_LOAD
from fabriclens.correlator.causes.common.evidence import VALUE, against_usual
from fabriclens.correlator.causes.common.suspects import (
    RAISED_SHARE,
    Explanation,
    Suspect,
    bridged,
    finds,
    when_high,
)
from fabriclens.correlator.thresholds import STEADY_QUANTILE
from fabriclens.correlator.timegrid import quantile
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import Cause

# Notices per packet. Healthy NICs get some, so they must have risen this much, and to this level.
NOTICE_RISE_FACTOR, MIN_NOTICE_SHARE = 2, 1e-3
AFFECTED_SHARE = 0.3  # Of the worst NIC's rise.


@finds(Cause.CONGESTION, order=65)
def find(window: StepWindow) -> Iterator[Suspect]:
    nics, counters = window.examined_nics, window.counters
    if not window.placement.uses_network or not nics:
        return
    held, notices = counters.held(nics), counters.per_packet("cnp_received", nics)
    for during in window.stretches:
        now, usual = window.contrast(notices, during)
        notified = np.where((now > NOTICE_RISE_FACTOR * usual) & (now > MIN_NOTICE_SHARE), now - usual, 0)
        paused = np.nan_to_num(hold_rise(window, nics, during, steady=False))
        rises = [(series, rise) for series, rise in ((held, paused), (notices, notified)) if rise.any()]
        if not rises:
            continue
        signal, rise = rises[0][0][rises[0][1].argmax()], rises[0][1].max()
        floor = float(window.mean(signal, during) - (1 - RAISED_SHARE) * rise)
        affected = np.flatnonzero(rises[0][1] >= AFFECTED_SHARE * rise)
        worst_first = [nics[row] for row in sorted(affected, key=lambda row: -rises[0][1][row])]
        active = when_high(signal, floor, window.grid, during | window.quiet)
        yield Suspect(
            Cause.CONGESTION,
            None,
            bridged(window, active, signal),
            partial(_explain, window, worst_first, bool(paused.any()), notices[notified.argmax()]),
            indirect=True,
            notable=False,
        )
    yield from _steadily_behind_a_full_port(window)


def _steadily_behind_a_full_port(window: StepWindow) -> Iterator[Suspect]:
    """Pauses cannot be followed through such switches, so the full port is only the likely source."""
    if not (paused := steadily_paused(window)):
        return
    topology, own = window.topology, set(window.placement.hosts)
    switches = {port.device for port in window.examined} - topology.hosts
    ports = [
        port
        for port in ports_beyond(window, switches)
        if topology.faces_host(port) and topology.peers[port].device not in own
    ]
    load = quantile(window.counters.load(ports)[:, window.judged].T, STEADY_QUANTILE)
    if full := [str(port) for port, share in zip(ports, load, strict=True) if share >= FULL_LOAD]:

        def explain(during: Mask) -> Explanation:
            found = _explain(window, paused, True, np.full(window.grid.size, np.nan), during)
            found.evidence[-1] = f"others' traffic fills {units.listing(full)}, on switches that it crosses"
            return found

        yield Suspect(
            Cause.CONGESTION, None, window.grid.always, explain, severe=True, indirect=True, subject="steady"
        )


def _explain(
    window: StepWindow, nics: list[Port], paused: bool, notices: Floats, during: Mask
) -> Explanation:
    names = units.listing([str(nic) for nic in nics])
    wording = f"a NIC got congestion notices for {VALUE} of its packets"
    return Explanation(
        [
            *([describe_hold(window, nics[0], during)] if paused else []),
            *against_usual(window, during, wording, notices, units.percent),
            f"the network held back {names}; no port that was measured shows why",
        ],
        f"Give the network's operator these times and NICs ({names}): a link on their paths was full, "
        "slow or pausing.",
        sorted({rank for nic in nics for rank in window.placement.ranks_near(nic, window.topology)}),
        doubts=["Only the NICs show it; the switches' counters and cables would name the port."],
    )
