"""A GPU's or NIC's PCIe link is slower than its peers'."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.causes.common.suspects import (
    Explanation,
    Suspect,
    finds,
    is_glimpse,
    peer_level,
    when_high,
)
from fabriclens.correlator.thresholds import MIN_SEVERE_S
from fabriclens.correlator.timegrid import ratio
from fabriclens.correlator.window import StepWindow
from fabriclens.formats.gpu.pci import NARROW_LINK
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause
from fabriclens.model.records import BUSY_GPU_SHARE

MIN_SHORTFALL_SHARE = 0.4  # A share of its peers' speed: one generation less, or half the lanes.
# A quarter of its peers' speed is no other model or slot, and hurts also where no NIC is fed through it.
SEVERE_SHORTFALL = 0.7


@finds(Cause.PCIE_DEGRADED, order=90)
def find(window: StepWindow) -> Iterator[Suspect]:
    narrow = {suspect.location: suspect for suspect in _narrow_links(window)}
    yield from narrow.values()
    yield from (suspect for suspect in _slow_links(window) if suspect.location not in narrow)


def _narrow_links(window: StepWindow) -> Iterator[Suspect]:
    """Lanes that were lost stay lost until a reset, so one sighting speaks for the whole step."""
    for event in window.on_hosts([NARROW_LINK]):
        gpu = window.snapshot.gpu_names.of(event.device, event.component)
        if (event.device, gpu) in window.placement.gpus:
            place = Location(device=event.device, gpu=gpu)
            yield _throughout(window, place, partial(_explanation, window, place, event.text))


def _throughout(window: StepWindow, place: Location, explain: Callable[[], Explanation]) -> Suspect:
    return Suspect(Cause.PCIE_DEGRADED, place, window.grid.always, lambda _: explain(), severe=True)


def _slow_links(window: StepWindow) -> Iterator[Suspect]:
    placement, grid = window.placement, window.grid
    # An idle GPU drops to the first generation to save power.
    gpus = np.where(window.gpus["utilization"] < BUSY_GPU_SHARE, np.nan, window.gpus["pcie_gbps"])
    nics = window.counters.own("pcie_gbps", window.examined_nics)
    # An older or slower NIC needs less: a link that carries its port's speed is no fault.
    ample = nics >= window.counters.gbps(window.examined_nics)
    of_gpus = [Location(device=host, gpu=gpu) for host, gpu in window.examined_gpus]
    of_nics = [nic.location for nic in window.examined_nics]
    for places, speeds, enough in ((of_gpus, gpus, np.zeros(gpus.shape, bool)), (of_nics, nics, ample)):
        peers = peer_level(speeds)
        shortfall = np.where(enough, 0, 1 - ratio(speeds, peers))
        for row in np.flatnonzero((shortfall >= MIN_SHORTFALL_SHARE).any(axis=1)):
            explain = partial(_explain, window, places[row], speeds[row], peers)
            seen = np.isfinite(shortfall[row])
            busy = speeds is gpus and np.isfinite(window.gpus["utilization"][row, seen]).all()
            severe = bool(busy and (shortfall[row, seen] >= SEVERE_SHORTFALL).all())
            brief = speeds is gpus and is_glimpse(seen, grid, window.gpus.spacing_s)
            if severe and brief:
                yield _throughout(window, places[row], partial(explain, seen))
                continue
            active = when_high(shortfall[row], MIN_SHORTFALL_SHARE, grid, window.judged)
            yield Suspect(
                Cause.PCIE_DEGRADED,
                places[row],
                active,
                explain,
                severe=(severe or len(placement.hosts) > 1) and grid.seconds(active) >= MIN_SEVERE_S,
                glimpsed=brief and bool(active[seen].all()),
            )


def _explain(window: StepWindow, place: Location, speed: Floats, peers: Floats, during: Mask) -> Explanation:
    own, others = (units.number(window.mean(series, during)) for series in (speed, peers))
    return _explanation(window, place, f"its PCIe link carries {own} Gb/s at most (its peers: {others} Gb/s)")


def _explanation(window: StepWindow, place: Location, evidence: str) -> Explanation:
    listed = window.snapshot.gpu_names.as_listed(place.device or "", place.gpu or "")
    return Explanation(
        [evidence, *listed],
        f"Compare LnkSta with LnkCap for {place} (lspci -vv); reseat the card or riser, then reboot.",
        window.placement.ranks_on(place.device or "", place.gpu),
    )
