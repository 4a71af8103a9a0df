"""What the two ends of some cables counted of the same bytes, side by side."""

from dataclasses import dataclass, replace

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.timegrid import ratio


@dataclass(frozen=True)
class CableEnds:
    """Bytes per second on an even grid, with one row for each direction of each cable."""

    upper: Floats
    """At the switch in question."""
    lower: Floats
    """At the end nearer the hosts, by the hosts' clocks."""
    upper_poll_s: float
    lower_poll_s: float
    slot_s: float
    lower_true_jitter: Floats | float = np.nan
    """Where the lower end's counters are cached: how much they would jitter otherwise."""

    @property
    def poll_s(self) -> float:
        return max(self.upper_poll_s, self.lower_poll_s)

    def take(self, rows: Ints) -> "CableEnds":
        jitter = np.broadcast_to(self.lower_true_jitter, len(self.lower))[rows]
        return replace(self, upper=self.upper[rows], lower=self.lower[rows], lower_true_jitter=jitter)

    def slots(self, seconds: float) -> int:
        return max(1, int(np.rint(seconds / self.slot_s)))


def moving_mean(rows: Floats, slots: int) -> Floats:
    """Along each row. It skips what was not measured."""
    from scipy.ndimage import uniform_filter1d

    known = np.isfinite(rows)
    total, weight = uniform_filter1d(np.stack([np.nan_to_num(rows), known]), slots | 1, mode="constant")
    return np.where(known, ratio(total, weight), np.nan)
