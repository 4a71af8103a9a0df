"""A GPU is clocked below its peers. A cap that holds for all of them is not a fault."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.correlator.evidence import VALUE, against_usual
from fabriclens.correlator.grid import Mask, quantile, ratio
from fabriclens.correlator.suspects import Explanation, Suspect, when_high
from fabriclens.correlator.window import BUSY_GPU, StepWindow
from fabriclens.model import units
from fabriclens.model.verdict import Cause, Location
from fabriclens.store.series import Floats

# GPUs under load differ by a clock step or two, which is 1 to 3%.
LEAST_SHORTFALL = 0.08
# With no healthy time. Without a reason from the driver it could be another model of GPU.
STEADY_SHORTFALL, STEADY_WITHOUT_REASON = 0.12, 0.25
IDLE_CLOCK_SHARE = 0.3


def find(window: StepWindow) -> Iterator[Suspect]:
    gpus, grid = window.gpus, window.grid
    if not window.layout.gpus:
        return
    # An idle GPU lowers its clock by design, and so does a sample that blends idle with busy.
    busiest = quantile(gpus["utilization"].T, 0.9)[:, None]
    resting = (gpus["utilization"] < np.maximum(BUSY_GPU, 0.75 * busiest)) | ~window.judged
    flagged = np.fmax(gpus["too_hot"], gpus["braked"])
    clocks = np.where(resting, np.nan, gpus["sm_clock_mhz"])
    alone = len(clocks) == 1
    peers = (
        np.full(grid.size, quantile(clocks[0], 0.9))
        if alone
        else quantile(clocks, 1 if len(clocks) < 5 else 0.75)
    )
    shortfall = 1 - ratio(clocks, peers)
    shortfall[(shortfall > 1 - IDLE_CLOCK_SHARE) & np.isnan(gpus["utilization"]) & ~(flagged > 0)] = np.nan
    for row in np.flatnonzero((shortfall >= LEAST_SHORTFALL).any(axis=1)):
        active = when_high(shortfall[row], LEAST_SHORTFALL, grid, window.judged)
        active |= grid.widen(active, gpus.spacing_s) & ~window.judged
        during = active & window.judged
        level, reasoned = (
            float(grid.mean(shortfall[row], during)),
            bool(grid.mean(flagged[row], during) > 0.3),
        )
        if grid.seconds(during) < (1 if reasoned else 2.5) * gpus.spacing_s * 0.9:
            continue
        host, gpu = window.watched_gpus[row]
        yield Suspect(
            Cause.GPU_THROTTLE,
            Location(device=host, gpu=gpu),
            active,
            partial(_explain, window, int(row), clocks[row], peers),
            strength=level,
            most_deficit=1.5 * level,
            convincing=level >= (STEADY_SHORTFALL if reasoned else STEADY_WITHOUT_REASON)
            and grid.seconds(during) >= 60,
            steady_share=_steady_share(window, host, gpu, level, during),
            blur_s=gpus.spacing_s,
        )


def _steady_share(window: StepWindow, host: str, gpu: str, shortfall: float, during: Mask) -> float | None:
    lateness, iteration_s = window.lateness, window.iteration_s
    rows = (
        [lateness.ranks.index(r) for r in window.layout.ranks_on(host, gpu) if r in lateness.ranks]
        if lateness
        else []
    )
    if lateness and rows and iteration_s:
        return (
            float(np.nan_to_num(window.grid.mean(lateness.seconds["late"][rows[0]], during))) / iteration_s
            or None
        )
    # What is not spent communicating is spent computing, and that scales with the clock.
    communicating = quantile(window.grid.mean(window.counters.load(window.watched_nics), during), 1)
    return float(shortfall * (1 - communicating)) if np.isfinite(communicating) else None


def _explain(window: StepWindow, row: int, clocks: Floats, peers: Floats, during: Mask) -> Explanation:
    host, gpu = window.watched_gpus[row]
    own, others = (units.number(float(window.grid.mean(series, during))) for series in (clocks, peers))
    hot, braked = (
        window.grid.mean(window.gpus[reason][row], during) > 0.3 for reason in ("too_hot", "braked")
    )
    evidence = [
        f"its clock was {own} MHz (its peers: {others} MHz)",
        *against_usual(
            window, f"it ran at {VALUE} °C", window.gpus["temperature_c"][row], during, units.number
        ),
    ]
    if hot:
        evidence.append("the driver reports thermal slowdown")
        action = (
            f"Check the cooling of {host} (fans, airflow, heat sink of GPU {gpu}), and drain it until then."
        )
    elif braked:
        evidence.append("the driver reports hardware slowdown or the power brake")
        action = f"Check the power supplies and cables of {host}, and drain it until then."
    else:
        action = (
            f"Compare the power limit and application clocks of GPU {gpu} on {host} with "
            "its peers' (nvidia-smi -q)."
        )
    return Explanation(evidence, action, window.layout.ranks_on(host, gpu))
