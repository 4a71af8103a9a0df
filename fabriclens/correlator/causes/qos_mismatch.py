"""A port's priorities, PFC, congestion control or MTU are wrong. That counts once packets are lost."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.timegrid import quantile, ratio
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.causes import Cause

MIN_LOAD = 0.01  # A NIC that sends less than this share of its speed carries only control traffic.
MOST_SHARE = 0.5  # Of its bytes, or of its congestion notices.
MIN_LOST_PER_S = 1  # Packets. A wrong setting that loses none does no harm.
MIN_PEERS = 3  # Among fewer NICs there is no telling which is the odd one.

_LOSSES = ("tx_discards", "rx_discards", "retransmits")

Mismatch = tuple[Port, Mask, str]


@finds(Cause.QOS_MISMATCH, order=140)
def find(window: StepWindow) -> Iterator[Suspect]:
    if not window.placement.uses_network:
        return
    for port, active, text in (*_reported(window), *_measured(window), *_unlike_peers(window)):
        cable = window.topology.cable(port)
        lost = sum(np.nansum(window.counters.own(measure, cable), axis=0) for measure in _LOSSES)
        rate = float(np.nan_to_num(window.mean(np.asarray(lost), active)))
        explain = partial(_explain, window, port, text, rate)
        yield Suspect(
            Cause.QOS_MISMATCH, port.location, active, explain, strength=rate, severe=rate >= MIN_LOST_PER_S
        )


def _reported(window: StepWindow) -> Iterator[Mismatch]:
    ends = {end for port in window.examined for end in window.topology.cable(port)}
    for event in window.events:
        if event.kind == Cause.QOS_MISMATCH and (port := Port(event.device, event.component)) in ends:
            ends.remove(port)
            active = window.grid.mask([(event.ts - window.interval_s, window.end)])
            yield port, active, event.text or "its QoS settings differ from those of its peers"


def _measured(window: StepWindow) -> Iterator[Mismatch]:
    counters, nics, grid = window.counters, window.examined_nics, window.grid
    ignored = counters.own("cnp_ignored", nics)
    notices = ignored + np.nan_to_num(counters.own("cnp_received", nics))
    unpaused = ratio(counters.own("unpaused_bytes", nics), counters.sent(nics))
    unpaused[counters.load(nics) < MIN_LOAD] = np.nan
    for shares, wording in (
        (unpaused, "{} of its traffic is in a priority without PFC"),
        (ratio(ignored, notices), "it ignores {} of its congestion notices"),
    ):
        for row in np.flatnonzero((shares >= MOST_SHARE).any(axis=1)):
            active = when_high(shares[row], MOST_SHARE, grid, window.judged)
            # A setting holds also while there is no traffic to show it.
            active = np.ones_like(active) if not (shares[row] < MOST_SHARE).any() else active
            if grid.seconds(shares[row] >= MOST_SHARE) >= 2 * window.interval_s:
                share = min(1, window.mean(shares[row], active))
                yield nics[row], active, wording.format(units.percent(share))


def _unlike_peers(window: StepWindow) -> Iterator[Mismatch]:
    for measure, name, show in (("mtu", "MTU is", str), ("pfc_mask", "PFC priorities are", _priorities)):
        values = np.rint(window.counters.own(measure, window.examined_nics))
        typical = quantile(values, 0.5)
        known = np.isfinite(values)
        settled = (values == typical).sum(axis=0) > np.maximum(known.sum(axis=0) / 2, MIN_PEERS - 2)
        odd = known & (values != typical) & settled
        for row in np.flatnonzero(odd.any(axis=1)):
            own, others = (round(float(quantile(series[odd[row]], 0.5))) for series in (values[row], typical))
            active = when_high(np.where(known[row], odd[row], np.nan), MOST_SHARE, window.grid, window.judged)
            yield window.examined_nics[row], active, f"its {name} {show(own)} (its peers: {show(others)})"


def _priorities(mask: int) -> str:
    return units.ranges(bit for bit in range(8) if mask >> bit & 1) or "none"


def _explain(window: StepWindow, port: Port, text: str, lost_per_s: float, _: Mask) -> Explanation:
    lost = f"{units.number(lost_per_s)} packets/s were dropped or resent on this link (a lossless link: none)"
    return Explanation(
        [f"{port}: {text}", lost],
        f"Give {port} the PFC priorities, DSCP mapping, congestion control and MTU of its peers; "
        "check the job's NCCL_IB_TC.",
        window.placement.ranks_near(port, window.topology),
    )
