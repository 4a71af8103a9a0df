"""Could chance have lined an everyday suspect up with the slowdown?

The pace is shifted in a circle against all the candidates, and each shift counts if the best of them then
fits as well. That keeps the series' memory, and a job with more hosts gets no more false suspects.
"""

import math
from collections.abc import Sequence

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.timegrid import TimeGrid

SHIFTS = 1024
SAME_TIME_SHARE = 0.5  # Of the time of either. Candidates that share this much are one coincidence.


def shift_test(
    grid: TimeGrid, deficit: Floats, own: Mask, candidates: Sequence[Mask], blur_s: float
) -> float:
    """The share of shifts at which some candidate fits as well as `own` does within the samples' blur."""
    others = np.array([own, *candidates])
    shared = ((others & own) @ grid.widths) / ((others | own) @ grid.widths)
    masks = _even(grid, np.vstack([own, others[shared < SAME_TIME_SHARE]]) * 1.0)
    masks -= masks.mean(axis=1, keepdims=True)
    masks /= np.maximum(np.linalg.norm(masks, axis=1, keepdims=True), 1e-9)
    known = np.isfinite(deficit)
    pace = _even(grid, np.where(known, deficit - grid.mean(deficit, known), 0)[None])
    scores = np.fft.irfft(np.fft.rfft(pace) * np.fft.rfft(masks).conj(), SHIFTS)
    reach = math.floor(blur_s / grid.widths.sum() * SHIFTS)
    observed = scores[0, np.arange(-reach, reach + 1) % SHIFTS].max()
    return float((scores.max(axis=0) >= observed - 1e-9).mean())


def _even(grid: TimeGrid, rows: Floats) -> Floats:
    """The rows' means over equal parts of the window."""
    edges = np.linspace(grid.edges[0], grid.edges[-1], SHIFTS + 1)
    totals = np.pad(np.cumsum(rows * grid.widths, axis=1), ((0, 0), (1, 0)))
    means: Floats = np.diff([np.interp(edges, grid.edges, total) for total in totals]) / (edges[1] - edges[0])
    return means
