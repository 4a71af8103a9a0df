"""A link damages frames."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.evidence import (
    VALUE,
    against_usual,
    exposure_doubts,
    exposure_evidence,
)
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.thresholds import MIN_PACKETS_SHARE
from fabriclens.correlator.timegrid import ratio
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Basis
from fabriclens.model.causes import Cause

# Of received frames. One in a million is an ordinary noisy port; go-back-N hurts from ten times that.
MIN_ERROR_SHARE, STEADY_ERROR_SHARE = 1e-5, 1e-4
MIN_RISE_FACTOR = 2  # Over the port's own errors in the job's healthy time.
MIN_ERRORS = 20  # Frames. A handful gives no share to go by.
IDLE_PACKETS_PER_S = 10  # A link with no more carries only control traffic.
MIN_RESENT_SHARE = 0.05  # Of the damaged frames. If the job resent this many, it was on the link.


@finds(Cause.LINK_ERRORS, order=30)
def find(window: StepWindow) -> Iterator[Suspect]:
    topology, counters, grid = window.topology, window.counters, window.grid
    senders = [port for port in window.examined if port in topology.peers]
    uncabled = [nic for nic in window.examined_nics if nic not in topology.peers]
    receivers = [*(topology.peers[port] for port in senders), *uncabled]
    errors = counters.own("rx_errors", receivers)
    packets = np.vstack([counters.packets(senders), counters.own("rx_packets", uncabled)])
    # Errors on an idle link, or of a link as it falls, say nothing of loss.
    typical = grid.mean(packets, window.judged)[:, None]
    share = ratio(errors, np.maximum(packets, MIN_PACKETS_SHARE * typical))
    share[window.link_falls(receivers) | ~(typical > IDLE_PACKETS_PER_S)] = np.nan
    for row in np.flatnonzero((share >= MIN_ERROR_SHARE).any(axis=1)):
        active = when_high(share[row], MIN_ERROR_SHARE, grid, window.judged)
        during = active & window.judged
        if not grid.mean(errors[row], during) * grid.seconds(during) >= MIN_ERRORS:
            continue
        # The same few errors are a larger share of less traffic.
        now, usual = window.contrast(errors[row], during)
        if now < MIN_RISE_FACTOR * usual:
            continue
        if basis := window.traffic.basis(senders[row], during) if row < len(senders) else "routed":
            level = window.mean(share[row], during)
            resent = np.nansum(grid.mean(counters.own("retransmits", window.examined_nics), during))
            was_resent = bool(resent >= MIN_RESENT_SHARE * grid.mean(errors[row], during))
            shown_basis = None if was_resent and basis == "possible" else basis
            yield Suspect(
                Cause.LINK_ERRORS,
                receivers[row].location,
                active,
                partial(_explain, window, receivers[row], share[row], shown_basis),
                strength=level,
                severe=level >= STEADY_ERROR_SHARE and (was_resent or basis != "possible"),
            )


def retransmit_evidence(window: StepWindow, during: Mask) -> list[str]:
    resent = window.counters.own("retransmits", window.examined_nics)
    total = np.where(np.isfinite(resent).any(axis=0), np.nansum(resent, axis=0), np.nan)
    return against_usual(window, during, f"the job's NICs resent {VALUE} packets/s", total, units.number)


def replace_cable(window: StepWindow, port: Port) -> str:
    name = " ↔ ".join(map(str, window.topology.cable(port)))
    return f"Clean or replace the cable and optics of {name}; until then, disable the port or drain its host."


def _explain(
    window: StepWindow, receiver: Port, share: Floats, basis: Basis | None, during: Mask
) -> Explanation:
    """`basis` is None where the job's own retransmits show that it was on the link."""
    sender = window.topology.peers.get(receiver, receiver)
    errors, line = window.counters.own("rx_errors", [receiver])[0], partial(against_usual, window, during)
    return Explanation(
        [
            *line(f"{receiver} received {VALUE} damaged frames/s", errors, units.number),
            *line(f"that is {VALUE} of its frames", share, units.percent),
            *retransmit_evidence(window, during),
            *([exposure_evidence(basis)] if basis else []),
        ],
        replace_cable(window, sender),
        window.placement.ranks_near(sender, window.topology),
        doubts=exposure_doubts(basis),
    )
