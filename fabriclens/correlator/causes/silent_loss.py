"""A link drops packets and no error counter moves.

Either the two ends of a cable disagree about what crossed it, or only the senders' retransmits show it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.evidence import exposure_evidence
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.causes.link_errors import replace_cable, retransmit_evidence
from fabriclens.correlator.thresholds import MIN_PACKETS_SHARE
from fabriclens.correlator.timegrid import ratio
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Alternative, Location
from fabriclens.model.causes import Cause

MIN_MISSING_SHARE, STEADY_MISSING_SHARE = 0.001, 0.005  # Of packets. With no healthy time it takes more.
MIN_MISSING_PACKETS = 50  # A handful gives no share to go by.
# The ends are polled at different moments, so their difference wobbles. A loss must outgrow that.
WOBBLE_FACTOR, WOBBLE_SAMPLES = 2.5, 30
WOBBLE_REACH_FACTOR = 3  # Times the stretch. Further away, an earlier loss would pass for wobble.
# Two clocks that disagree lose packets at a stretch's edges; a cable loses them in every part of it.
PARTS, MAX_DIP_SHARE = 3, 0.7
CONFINED_FACTOR = 3  # A loss that is this many times worse in the slowdowns belongs to them.
MATCHING_SHARE = 0.2  # Losses and retransmits never agree exactly; this much of one vouches for the other.
MIN_RESENT_SHARE, STEADY_RESENT_SHARE = 1e-5, 1e-4  # Of packets, as for damaged frames.
RESENT_RISE_FACTOR = 5  # TCP always resends a little.
AFFECTED_SHARE, SPARED_SHARE = 0.1, 0.02  # Of the worst sender's loss. One in between is no witness.
SPRAYING_NICS = ("rdmap", "efa_")  # EFA devices, as udev and the kernel name them.
MAX_ENDS = 3  # That are listed as alternatives.
MAX_SENDERS = 16  # Each costs a search of its paths.
WELL_SAMPLED = 60  # Flow samples of a sender. With fewer, a link that none shows may still be crossed.


@finds(Cause.LINK_ERRORS, order=40)
def find(window: StepWindow) -> Iterator[Suspect]:
    missing = [s for during in window.stretches for s in _missing_packets(window, during, steady=False)]
    yield from missing or _missing_packets(window, window.judged, steady=True)
    yield from _resent_packets(window)


def _missing_packets(window: StepWindow, during: Mask, *, steady: bool) -> Iterator[Suspect]:
    counters, grid, ports = window.counters, window.grid, window.examined
    sent = counters.own("tx_packets", ports)
    received, damaged = counters.far_end("rx_packets", ports), counters.far_end("rx_errors", ports)
    missing = sent - received - np.nan_to_num(damaged)
    sent = np.where(np.isnan(missing), np.nan, sent)
    (now, usual), (packets, usual_packets) = window.contrast(missing, during), window.contrast(sent, during)
    # Two kinds of device may count differently all the time; only a change is loss then.
    excess = now if steady else now - np.fmax(ratio(usual, usual_packets), 0) * packets
    shares = ratio(excess, packets)
    lost_bytes = grid.mean(counters.own("tx_bytes", ports) - counters.far_end("rx_bytes", ports), during)
    resent = grid.mean(counters.own("retransmits", window.examined_nics), during)
    counts_resent = np.isfinite(counters.own("retransmits", window.examined_nics)).any()
    unaccounted = np.nansum(resent) - _counted_losses(window, during)
    rows = {port: row for row, port in enumerate(ports)}
    for row in np.flatnonzero(shares >= (STEADY_MISSING_SHARE if steady else MIN_MISSING_SHARE)):
        # What is lost is sent again, unless the NICs do not say.
        confirmed = unaccounted >= MATCHING_SHARE * excess[row] or not (counts_resent or steady)
        if not confirmed or lost_bytes[row] <= 0:
            continue
        evident = _outgrows_wobble(window, missing[row], excess[row], during)
        # Reading one end late adds to one direction what it takes from the other, so their sum is steadier.
        back = rows.get(window.topology.peers[ports[row]])
        if not evident and back is not None and excess[row] >= excess[back] / 2:
            both = excess[row] + excess[back]
            evident = _outgrows_wobble(window, missing[row] + missing[back], both, during)
        if evident:
            active = _when_lossy(window, missing[row], sent[row]) if steady else _whole(window, during)
            confined = steady and not active.all()
            share = _share(window, missing[row], sent[row], active) if confined else shares[row]
            yield Suspect(
                Cause.LINK_ERRORS,
                window.topology.peers[ports[row]].location,
                active,
                partial(_explain_missing, window, ports[row], float(share)),
                strength=float(shares[row]),
                severe=True,
                subject="missing",
            )


def _outgrows_wobble(window: StepWindow, missing: Floats, excess: float, during: Mask) -> bool:
    grid, seconds = window.grid, window.grid.seconds(during)
    nearby = grid.widen(during, max(WOBBLE_REACH_FACTOR * seconds, WOBBLE_SAMPLES * window.interval_s))
    wobble = max(_wobble(window, missing, mask) for mask in (during, window.quiet & nearby & ~during))
    thirds = (np.isin(np.arange(grid.size), part) for part in np.array_split(np.flatnonzero(during), PARTS))
    lasting = all(
        grid.mean(missing, third) >= grid.mean(missing, during) - MAX_DIP_SHARE * excess for third in thirds
    )
    return lasting and excess * seconds >= max(MIN_MISSING_PACKETS, WOBBLE_FACTOR * wobble)


def _share(window: StepWindow, missing: Floats, sent: Floats, during: Mask) -> float:
    return float(ratio(window.grid.mean(missing, during), window.grid.mean(sent, during)))


def _when_lossy(window: StepWindow, missing: Floats, sent: Floats) -> Mask:
    """A loss that only the whole window makes plain may still belong to its slowdowns."""
    slow: Mask = np.any([np.zeros(window.grid.size, bool), *window.stretches], axis=0)
    confined = (
        _share(window, missing, sent, window.quiet) < _share(window, missing, sent, slow) / CONFINED_FACTOR
    )
    return slow if confined else np.ones_like(slow)


def _counted_losses(window: StepWindow, during: Mask) -> float:
    """Packets per second lost to full buffers and damage, which are other causes."""
    counters, ports = window.counters, window.examined
    at_far_end = (counters.far_end(measure, ports) for measure in ("rx_discards", "rx_errors"))
    losses = (counters.own("tx_discards", ports), *at_far_end)
    return float(sum(np.nansum(window.grid.mean(series, during)) for series in losses))


def _wobble(window: StepWindow, missing: Floats, mask: Mask) -> float:
    """How far the running difference strays from a straight line, in packets."""
    steps = np.nan_to_num(missing[mask] - window.grid.mean(missing, mask)) * window.grid.widths[mask]
    return 2 * float(np.std(np.cumsum(steps))) if mask.any() else 0


def _whole(window: StepWindow, stretch: Mask) -> Mask:
    """The stretch, with the checkpoints and lost samples inside it."""
    first, last = np.flatnonzero(stretch)[[0, -1]]
    return window.grid.mask([(window.grid.edges[first], window.grid.edges[last + 1])])


def _explain_missing(window: StepWindow, port: Port, share: float, during: Mask) -> Explanation:
    peer = window.topology.peers[port]
    return Explanation(
        [
            f"{units.percent(share)} of the packets that {port} sent never reached {peer} (usually none)",
            *retransmit_evidence(window, during),
            *([exposure_evidence(basis)] if (basis := window.traffic.basis(port, during)) else []),
        ],
        replace_cable(window, port),
        window.placement.ranks_near(port, window.topology),
    )


def _resent_packets(window: StepWindow) -> Iterator[Suspect]:
    counters, grid, nics = window.counters, window.grid, window.examined_nics
    if not window.placement.uses_network:
        return
    resent, packets = counters.own("retransmits", nics), counters.packets(nics)
    share = ratio(resent, np.fmax(packets, MIN_PACKETS_SHARE * grid.mean(packets, window.judged)[:, None]))
    worst = np.nan_to_num(share).max(axis=0, initial=0)
    active = when_high(worst, MIN_RESENT_SHARE, grid, window.judged)
    during = active & window.judged
    if not during.any():
        return
    now, usual = window.contrast(share, during)
    affected = (now >= AFFECTED_SHARE * np.nanmax(now)) & ~(now < RESENT_RISE_FACTOR * usual)
    visible = _counted_losses(window, during)
    total = np.nansum(grid.mean(resent[affected], during))
    if (
        not affected.any()
        or visible >= MATCHING_SHARE * total
        or total * grid.seconds(during) < MIN_MISSING_PACKETS
    ):
        return
    senders = [nic for nic, hit in zip(nics, affected, strict=True) if hit]
    spared = [nic for nic, value in zip(nics, now, strict=True) if value < SPARED_SHARE * np.nanmax(now)]
    links = _common_links(window, senders, spared, during)
    ends = [] if links else _common_nics(window, senders, spared)
    yield Suspect(
        Cause.LINK_ERRORS,
        ends[0].location if _singles_out(ends) else _place(window, links),
        active,
        partial(_explain_at_nic, window, senders, ends)
        if ends
        else partial(_explain_resent, window, senders, links),
        # RDMA resends nothing when healthy; TCP always does, so its peers must stand in for "usual".
        severe=bool(
            np.nanmax(now) >= STEADY_RESENT_SHARE and len(spared) >= len(senders) and _is_rdma(window)
        ),
        indirect=True,
    )


def _is_rdma(window: StepWindow) -> bool:
    return bool(np.isfinite(window.counters.held(window.examined_nics)).any())


def _common_links(window: StepWindow, senders: list[Port], spared: list[Port], during: Mask) -> list[Port]:
    """Links that every affected sender may cross, and that no spared sender is known to."""
    traffic = window.traffic
    devices = tuple(sorted({port.device for port in window.ports} - window.topology.hosts))
    seen = [s for s in traffic.sampled_traffic(devices, during) if traffic.owns(window.placement, s)]
    sampled = {end for s in traffic.sampled_traffic(devices, during) for end in traffic.samplers(s.port)}
    common = set(window.ports)
    # A sample names a bond's address, not its member.
    mates = {mate for sender in senders for mate in window.topology.bond_mates(sender)}
    for sender in senders[:MAX_SENDERS]:
        exposure = traffic.exposure_from([sender], during)
        own = [s for s in seen if s.source in (sender, *window.topology.bond_mates(sender))]
        crossed = {s.port for s in own}
        well_sampled = sum(s.samples for s in own) >= WELL_SAMPLED
        common &= {
            port
            for port in exposure.shares
            if not well_sampled or port in crossed or port in exposure.certain or port.device not in sampled
        }
    clean = traffic.exposure_from(spared, during).certain | {
        s.port for s in seen if s.source in spared and s.source not in mates and s.samples > 2
    }
    return sorted(common - clean)


def _common_nics(window: StepWindow, senders: list[Port], spared: list[Port]) -> list[Port]:
    """With no paths to follow, the NICs at an end of every lossy flow: a lone sender, or a receiver."""
    demands, peers = window.placement.demands(window.topology), window.topology.peers

    def receivers(sender: Port, *, surely: bool) -> set[Port]:
        own = [d for d in demands if sender in d.sources and (len(d.targets) == 1 or not surely)]
        heaviest = [d for d in own if len(d.targets) == 1 or d.weight == max(o.weight for o in own)]
        return {target for demand in heaviest for target in demand.targets if target.device != sender.device}

    shared = set.intersection(*(receivers(sender, surely=False) for sender in senders[:MAX_SENDERS]))
    shared -= {target for nic in spared[:MAX_SENDERS] for target in receivers(nic, surely=True)}
    ends = [*senders, *sorted(shared)] if len(senders) == 1 else list(shared) * (len(shared) == 1)
    return ends if any(nic not in peers for nic in (*ends, *senders)) else []


def _singles_out(ends: list[Port]) -> bool:
    """On one lossy path, any link is as likely as the sender's. Sprayed packets take every path."""
    return len(ends) == 1 or any(sender.name.startswith(SPRAYING_NICS) for sender in ends[:1])


def _explain_at_nic(window: StepWindow, senders: list[Port], ends: list[Port], during: Mask) -> Explanation:
    nic, others = ends[0], units.listing([str(end) for end in ends[1:]])
    doubts = [f"The loss shows only in retransmits; it may lie on a link further from {nic}."]
    if others:
        doubts.append(f"It cannot be told apart from a loss at the receiving end, {others}.")
    return Explanation(
        [
            *retransmit_evidence(window, during),
            f"the senders were {units.listing([str(sender) for sender in senders])}",
            f"every flow that lost packets {'begins' if nic in senders else 'ends'} at {nic}",
        ],
        f"Test {nic} against two other hosts (ib_write_bw). If both paths lose packets, it is this NIC or "
        "its cable; if not, give the network's operator the pair that does.",
        window.placement.ranks_near(nic, window.topology),
        doubts=doubts,
        alternatives=[
            Alternative(
                cause=Cause.LINK_ERRORS,
                location=end.location,
                test=f"Test {end} against two other hosts (ib_write_bw).",
            )
            for end in ends[_singles_out(ends) : MAX_ENDS]
        ],
    )


def _place(window: StepWindow, links: list[Port]) -> Location | None:
    cables = {window.topology.cable(link) for link in links}
    return next(iter(cables))[0].location if len(cables) == 1 else None


def _explain_resent(window: StepWindow, senders: list[Port], links: list[Port], during: Mask) -> Explanation:
    names = [window.topology.describe(link) for link in links]
    located = _place(window, links) is not None
    return Explanation(
        [
            *retransmit_evidence(window, during),
            f"the senders were {units.listing([str(nic) for nic in senders])}; "
            "no port counted errors or drops",
            f"only their paths share {units.listing(names, 6)}"
            if links
            else "their paths share no single link",
        ],
        replace_cable(window, links[0])
        if located
        else "Test those paths one by one (ib_write_bw with several QPs).",
        sorted({rank for nic in senders for rank in window.placement.ranks_near(nic, window.topology)}),
        doubts=["The loss shows only in retransmits; the link is inferred from the senders' paths."],
    )
