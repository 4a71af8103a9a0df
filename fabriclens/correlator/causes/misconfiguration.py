"""A setting that a collector found wrong and reported as an event named after the cause."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.correlator.grid import Mask
from fabriclens.correlator.suspects import Explanation, Suspect
from fabriclens.correlator.topology import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.verdict import Cause, Location
from fabriclens.store.observations import Event


def find(window: StepWindow) -> Iterator[Suspect]:
    if len(window.layout.hosts) > 1:
        yield from _transport_fallback(window)
        yield from _qos_mismatch(window)


def _transport_fallback(window: StepWindow) -> Iterator[Suspect]:
    """The event's component is the job, because hosts may be shared."""
    events = [
        event for event in window.on_hosts([Cause.TRANSPORT_FALLBACK]) if event.component == window.layout.job
    ]
    if hosts := sorted({event.device for event in events}):
        ranks = [rank for host in hosts for rank in window.layout.ranks_on(host)]
        explanation = Explanation(
            [f"{units.listing(hosts)}: {events[0].text or 'RDMA or GPUDirect is not in use'}"],
            "Check that the job sees the RDMA devices and their libraries, that NCCL_IB_DISABLE is unset, "
            "and that GPUDirect (nvidia-peermem or DMA-BUF) is loaded.",
            sorted(ranks),
        )
        place = Location(device=hosts[0]) if len(hosts) == 1 else None
        yield Suspect(
            Cause.TRANSPORT_FALLBACK,
            place,
            np.ones(window.grid.size, bool),
            lambda _: explanation,
            convincing=True,
        )


def _qos_mismatch(window: StepWindow) -> Iterator[Suspect]:
    """A wrong setting costs nothing until packets are lost by it."""
    ends = {end for port in window.ports for end in window.topology.cable(port)}
    by_port = defaultdict(list)
    for event in window.events:
        if event.kind == Cause.QOS_MISMATCH and Port(event.device, event.component) in ends:
            by_port[Port(event.device, event.component)].append(event)
    for port, events in by_port.items():
        cable = window.topology.cable(port)
        lost = sum(
            np.nansum(window.counters.own(n, cable), axis=0)
            for n in ("tx_discards", "rx_discards", "retransmits")
        )
        active = window.grid.mask([(events[0].ts - window.interval_s, window.end)])
        rate = float(np.nan_to_num(window.grid.mean(np.asarray(lost), active)))
        yield Suspect(
            Cause.QOS_MISMATCH,
            port.location,
            active,
            partial(_explain_qos, window, port, events[0], rate),
            convincing=rate >= 1,
        )


def _explain_qos(window: StepWindow, port: Port, event: Event, lost_per_s: float, _: Mask) -> Explanation:
    return Explanation(
        [
            f"{port}: {event.text or 'its QoS settings differ from those of its peers'}",
            f"{units.number(lost_per_s)} packets/s were dropped or resent on this "
            "link (a lossless link: none)",
        ],
        f"Give {port} the PFC priorities, DSCP mapping and MTU of its peers.",
        window.layout.ranks_near(port, window.topology),
    )
