"""Stretches in which the steps took longer than they had before. Getting faster is no loss."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.training.pauses import scatter

MAX_BINS, MIN_BINS, MIN_LEVEL = 600, 6, 3
# A bin is this many ticks of a coarse clock long.
TICKS_IN_A_BIN = 10
# Less than this is within what a healthy job does by itself.
MIN_SLOWER, WORTH_A_WORD = 0.05, 0.015
# How far a level must stand out from the way in which the pace wanders over this many parts of the run.
WANDER_SIGMAS, WANDER_PARTS = 3, 20
# A GPU is quicker until it is warm. So an early pace counts once it was held for this share of the steps,
# or this long; or, against a slowdown that no warmth explains, for a part of that.
MIN_HELD_SHARE, HELD_ENOUGH_S = 0.15, 1800
SEVERE_SLOWER, SEVERE_HELD_SHARE = 0.5, 0.03
MIN_NOISE, JITTER = 0.004, 0.15


@dataclass(frozen=True)
class Level:
    rows: Ints
    seconds: float
    """Of one step."""
    before_s: float
    """What a step of this much work took earlier."""
    is_slow: bool

    @property
    def slower_by(self) -> float:
        return self.seconds / self.before_s - 1


@dataclass(frozen=True)
class _Stretch:
    seconds: float
    work: float
    steps: float
    median_s: float

    @classmethod
    def of(cls, rows: Ints, spent: Floats, count: Floats, work: Floats) -> "_Stretch":
        known, steps = work[rows][np.isfinite(work[rows])], float(count[rows].sum())
        mean_work = float(known.mean()) if len(known) else math.nan
        return cls(
            float(spent[rows].sum()) / steps, mean_work, steps, float(np.median(spent[rows] / count[rows]))
        )


def find_levels(rows: Ints, spent: Floats, count: Floats, work: Floats, tick_s: float) -> list[Level]:
    """`rows` are the ordinary reports of one run."""
    if not len(rows):
        return []
    size = max(math.ceil(len(rows) / MAX_BINS), math.ceil(TICKS_IN_A_BIN * tick_s / spent[rows].mean()), 1)
    starts = np.arange(0, len(rows) - size + 1, size)
    if len(starts) < MIN_BINS:
        return []
    binned = np.add.reduceat(spent[rows], starts) / np.add.reduceat(count[rows], starts)
    blocks = np.array_split(binned, min(WANDER_PARTS, len(binned)))
    wander = WANDER_SIGMAS * scatter(np.array([np.median(part) for part in blocks]))
    least = float(np.clip(wander, MIN_SLOWER, SEVERE_SLOWER))
    edges = np.append(starts, len(rows))[_cuts(binned)]
    parts = [rows[first:last] for first, last in itertools.pairwise(edges)]
    measured = [_Stretch.of(own, spent, count, work) for own in parts]
    levels: list[Level] = []
    usual: list[_Stretch] = []
    for own, stretch in zip(parts, measured, strict=True):
        before_s = _median_pace(usual or [stretch], stretch.work)
        # A pace that the run comes back to was not that of a cold GPU.
        again = [
            s for s in measured[len(levels) + 1 :] if usual and abs(s.seconds / before_s - 1) < MIN_SLOWER / 2
        ]
        held = sum(alike.steps for alike in (*usual, *again)) / count[rows].sum()
        severe = stretch.seconds > before_s * (1 + SEVERE_SLOWER) and held >= SEVERE_HELD_SHARE
        if held < MIN_HELD_SHARE and held * spent[rows].sum() < HELD_ENOUGH_S and not severe:
            before_s = max(before_s, _median_pace(measured, stretch.work))
        # A little jitter raises the mean of a stretch, and leaves most of its steps as they were.
        is_general = stretch.median_s > before_s * (1 + least / 2) or stretch.seconds > before_s * (
            1 + JITTER
        )
        levels.append(
            Level(own, stretch.seconds, before_s, is_general and stretch.seconds > before_s * (1 + least))
        )
        usual += [stretch] * (not levels[-1].is_slow)
    return levels


def _median_pace(stretches: list[_Stretch], work: float) -> float:
    """A step with more work may take longer, and one with less need not be quicker."""
    seconds = np.array(
        [s.seconds * max(1, np.nan_to_num(work / (s.work or math.nan), nan=1)) for s in stretches]
    )
    order = np.argsort(seconds)
    passed = np.cumsum(np.array([stretch.steps for stretch in stretches])[order])
    return float(seconds[order][np.searchsorted(passed, passed[-1] / 2)])


def _cuts(binned: Floats) -> list[int]:
    if np.ptp(binned) < WORTH_A_WORD * binned.min():
        return [0, len(binned)]
    # Not at the top: it loads SciPy.
    from ruptures import KernelCPD

    values = np.log(np.maximum(binned, 1e-9))
    penalty = 3 * math.log(len(values)) * max(MIN_NOISE, scatter(np.maximum(binned, 1e-9))) ** 2
    search = KernelCPD(kernel="linear", min_size=MIN_LEVEL).fit(values - values.mean())
    return [0, *map(int, search.predict(pen=penalty))]
