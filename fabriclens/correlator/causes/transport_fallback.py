"""NCCL says that it uses sockets in place of RDMA, or RDMA without GPUDirect."""

from collections.abc import Iterator

from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds
from fabriclens.correlator.training.leads import UNMEASURED
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause

_SEE_RDMA = (
    "Check that the job sees the RDMA devices and their libraries (ibv_devinfo inside it), "
    "and that NCCL_IB_DISABLE is unset."
)
_LOAD_GPUDIRECT = (
    "Load nvidia-peermem or use DMA-BUF, check NCCL_NET_GDR_LEVEL, "
    "and give each GPU a NIC on its PCIe switch."
)
_ACTIONS = {"socket": _SEE_RDMA, "no_gpudirect": _LOAD_GPUDIRECT}


@finds(Cause.TRANSPORT_FALLBACK, order=130)
def find(window: StepWindow) -> Iterator[Suspect]:
    # The event's component is the job, because hosts may be shared.
    events = [e for e in window.on_hosts([Cause.TRANSPORT_FALLBACK]) if e.component == window.placement.job]
    if not (hosts := sorted({event.device for event in events})):
        return
    explanation = Explanation(
        [f"{units.listing(hosts)}: {events[0].text or 'RDMA or GPUDirect is not in use'}"],
        _ACTIONS.get(events[0].code, f"{_SEE_RDMA} {_LOAD_GPUDIRECT}"),
        sorted(rank for host in hosts for rank in window.placement.ranks_on(host)),
        doubts=[UNMEASURED],
    )
    place = Location(device=hosts[0]) if len(hosts) == 1 else None
    yield Suspect(
        Cause.TRANSPORT_FALLBACK, place, window.grid.always, lambda _: explanation, severe=True, stated=True
    )
