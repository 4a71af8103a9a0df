"""A GPU's or NIC's PCIe link is slower than its peers'."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.correlator.grid import Mask, quantile, ratio
from fabriclens.correlator.suspects import Explanation, Suspect, when_high
from fabriclens.correlator.window import BUSY_GPU, StepWindow
from fabriclens.model import units
from fabriclens.model.verdict import Cause, Location
from fabriclens.store.series import Floats

# One generation less, or half the lanes.
LEAST_SHORTFALL = 0.4


def find(window: StepWindow) -> Iterator[Suspect]:
    layout, grid = window.layout, window.grid
    # An idle GPU drops to the first generation to save power.
    gpus = np.where(window.gpus["utilization"] < BUSY_GPU, np.nan, window.gpus["pcie_gbps"])
    nics = window.counters.own("pcie_gbps", window.watched_nics)
    # An older or slower NIC needs less: a link that carries its port's speed is no fault.
    ample = nics >= window.counters.gbps(window.watched_nics)
    for places, speeds, enough in (
        (
            [Location(device=host, gpu=gpu) for host, gpu in window.watched_gpus],
            gpus,
            np.zeros(gpus.shape, bool),
        ),
        ([nic.location for nic in window.watched_nics], nics, ample),
    ):
        peers = quantile(speeds, 0.75 if len(places) > 4 else 1)
        shortfall = np.where(enough, 0, 1 - ratio(speeds, peers))
        for row in np.flatnonzero((shortfall >= LEAST_SHORTFALL).any(axis=1)):
            active = when_high(shortfall[row], LEAST_SHORTFALL, grid, window.judged)
            yield Suspect(
                Cause.PCIE_DEGRADED,
                places[row],
                active,
                partial(_explain, window, places[row], speeds[row], peers),
                convincing=len(layout.hosts) > 1 and grid.seconds(active) >= 60,
            )


def _explain(window: StepWindow, place: Location, speed: Floats, peers: Floats, during: Mask) -> Explanation:
    own, others = (units.number(float(window.grid.mean(series, during))) for series in (speed, peers))
    return Explanation(
        [f"its PCIe link carries {own} Gb/s at most (its peers: {others} Gb/s)"],
        f"Compare LnkSta with LnkCap for {place} (lspci -vv); reseat the card or riser, then reboot.",
        window.layout.ranks_on(place.device or "", place.gpu),
    )
