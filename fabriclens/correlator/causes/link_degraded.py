"""A link runs below its nominal speed, and the step fills what is left."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.backpressure import holds_own_nics, ports_reached, trace
from fabriclens.correlator.causes.common.evidence import (
    VALUE,
    against_usual,
    exposure_doubts,
    exposure_evidence,
)
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.thresholds import OVER_ONE_SAMPLE
from fabriclens.correlator.timegrid import first_known, quantile
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Basis
from fabriclens.model.causes import Cause

MIN_SHORTFALL_SHARE = 0.2  # A share of the nominal speed. Speeds come in steps of at least a quarter.
# Shares of its reduced speed. Below the first it has room to spare, and below the second it holds nobody up.
MIN_LOAD = 0.1
BYSTANDER_LOAD = 3 * MIN_LOAD
# With no healthy time, the link must be the step's narrowest point by this share of time...
STEADY_MARGIN_SHARE = 0.08
# ...and show a queue: marks, senders held back, or no idle time.
MARKED_SHARE, HELD_SHARE, FULL_LOAD = 0.08, 0.03, 0.85
# Of two directions that are about as full, one that the step crosses or is paused by gets this lead.
CROSSED_LOAD, PAUSING_LOAD = 0.05, 0.1


@finds(Cause.LINK_DEGRADED, order=20)
def find(window: StepWindow) -> Iterator[Suspect]:
    topology, counters, grid = window.topology, window.counters, window.grid
    reached = ports_reached(window)
    ends = sorted({topology.cable(port)[0] for port in (*window.examined, *reached)})
    gbps = counters.gbps(ends)
    planned = np.array([topology.nominal_gbps.get(end, np.nan) for end in ends])
    nominal = first_known(planned, quantile(gbps.T, 1))
    # A speed of zero, or a bin that blends it with full speed, is an outage.
    shortfall = np.where((gbps > 0) & ~window.link_falls(ends), 1 - gbps / nominal[:, None], np.nan)
    for row in np.flatnonzero((shortfall >= MIN_SHORTFALL_SHARE).any(axis=1)):
        active = when_high(shortfall[row], MIN_SHORTFALL_SHARE, grid, window.judged)
        during = active & window.judged
        if grid.seconds(during) < OVER_ONE_SAMPLE * window.interval_s:
            continue
        cable = topology.cable(ends[row])
        loads = np.nan_to_num(grid.mean(counters.load(cable), during))
        loads += [
            CROSSED_LOAD * (end in window.ports)
            + PAUSING_LOAD * (end in reached and end.device not in topology.hosts)
            for end in cable
        ]
        loads += [window.traffic.basis(end, during) is not None or end in reached for end in cable]
        port = cable[int(loads.argmax())]
        load = float(np.nan_to_num(grid.mean(counters.load([port])[0], during)))
        basis = window.traffic.basis(port, during)
        if basis or port in reached:
            share = _steady_share(window, port, load, during) if basis and load >= MIN_LOAD else None
            yield Suspect(
                Cause.LINK_DEGRADED,
                cable[0].location,
                active,
                partial(_explain, window, port, float(nominal[row]), basis),
                strength=load,
                severe=(share or 0) >= STEADY_MARGIN_SHARE
                or (not basis and _holds_up_bystander(window, port, load)),
                steady_share=share,
                indirect=load < MIN_LOAD,
            )


def _steady_share(window: StepWindow, port: Port, load: float, during: Mask) -> float:
    """The step communicates for as long as its fullest link is busy: this one, or else its own NICs."""
    counters, topology, grid = window.counters, window.topology, window.grid
    cable = topology.cable(port)
    others = [end for nic in window.examined_nics if nic not in cable for end in topology.cable(nic)]
    nic_load = float(np.nan_to_num(grid.mean(counters.load(others), during)).max(initial=0))
    inbound = [topology.peers[p] for p in topology.ports_of(port.device) if topology.peers[p] in window.ports]
    held = np.nan_to_num(grid.mean(counters.held(inbound), during)).max(initial=0)
    marks = grid.mean(counters.per_packet("ecn_marked", [port])[0], during)
    # The NIC's own link needs no queue: the host simply sends more slowly.
    queued = marks >= MARKED_SHARE or held >= HELD_SHARE or load >= FULL_LOAD or cable[0] in window.nics
    return load - nic_load if queued else 0


def _holds_up_bystander(window: StepWindow, port: Port, load: float) -> bool:
    """The step does not cross the link, but the queue behind it holds the step's own NICs all the time."""
    is_pausing = port.device in trace(window, window.judged, steady=True).pressure
    return is_pausing and load >= BYSTANDER_LOAD and holds_own_nics(window, window.judged)


def _explain(
    window: StepWindow, port: Port, nominal: float, basis: Basis | None, during: Mask
) -> Explanation:
    gbps = float(quantile(window.counters.gbps([port])[0, during], 0.5))
    name, load = " ↔ ".join(map(str, window.topology.cable(port))), window.counters.load([port])[0]
    return Explanation(
        [
            f"{name} ran at {units.number(gbps)} Gb/s (nominal {units.number(nominal)} Gb/s)",
            *against_usual(window, during, f"it was {VALUE} full at that speed", load, units.percent),
            exposure_evidence(basis),
        ],
        f"Bounce {name} so that it renegotiates; if it stays slow, replace the cable or disable the port.",
        window.placement.ranks_near(port, window.topology),
        doubts=exposure_doubts(basis),
    )
