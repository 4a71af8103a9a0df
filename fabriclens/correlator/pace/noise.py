"""How a job's speed varies when nothing is wrong: scatter from one reading to the next, and wander."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fabriclens.arrays import Floats

# The models that are tried, as variances beside that of the scatter.
WANDER_RATIOS = (0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
ALIASING_RATIOS = (0, 3, 30)
MEMORIES, MIN_MEMORIES_SEEN = 7, 8  # A wander that the series does not hold this often is a change of level.
MIN_ERROR_SHARE = 0.001  # No job repeats its speed more exactly, however even its log.
MIN_DEGREES_OF_FREEDOM = 4
# The scale of a half-normal prior on the wander. Without it, two deep faults pass for wander of 20%.
USUAL_WANDER_SHARE = 0.04


@dataclass(frozen=True)
class Noise:
    """Its three parts are variances of one reading's speed."""

    reading_s: float
    readings: int
    scatter: float
    aliasing: float
    """A poll that cuts a burst of traffic gives the next sample what it takes from this one."""
    wander: float
    memory: float
    """In readings: the wander is an autoregression that forgets over this many."""
    misfit: float
    """Twice the negative log-likelihood, but for a constant."""

    def of_mean(self, seconds: float) -> float:
        """The standard error of the mean speed over this long."""
        count = self._count(seconds)
        return max(MIN_ERROR_SHARE, math.sqrt(self._of_sum(count)) / count)

    def of_step(self, inside_s: float, beside_s: float) -> float:
        """The standard error of the difference between two stretches that touch."""
        inside, beside = self._count(inside_s), self._count(beside_s)
        one, other, both = map(self._of_sum, (inside, beside, inside + beside))
        variance = one / inside**2 + other / beside**2 - (both - one - other) / (inside * beside)
        return max(MIN_ERROR_SHARE, math.sqrt(variance))

    def chance(self, standard_errors: float, seconds: float) -> float:
        """Of a drop this large over so long. Student's t, as a short series shows its wander only roughly."""
        from scipy.special import stdtr

        count = self._count(seconds)
        wandering = 1 - (self.scatter * count + 2 * self.aliasing) / self._of_sum(count)
        freedom = self.readings / ((1 - wandering) ** 2 + 2 * self.memory * wandering**2)
        return float(stdtr(max(MIN_DEGREES_OF_FREEDOM, freedom), -standard_errors))

    def _count(self, seconds: float) -> float:
        return max(1, seconds / self.reading_s)

    def _of_sum(self, count: float) -> float:
        kept = math.exp(-1 / self.memory)
        remembered = (
            count * (1 + kept) / (1 - kept) - 2 * kept * (1 - math.pow(kept, count)) / (1 - kept) ** 2
        )
        return self.scatter * count + 2 * self.aliasing + self.wander * remembered


def fit_noise(residual: Floats, reading_s: float) -> Noise:
    """Whittle's likelihood, on cosines, which do not join the series' end to its start."""
    from scipy.fft import dct

    if len(residual) < 2:
        return Noise(reading_s, 1, 1, 0, 0, 1, 0)
    power = dct(residual, norm="ortho")[1:] ** 2
    models, inverses, log_sums = _spectra(len(residual))
    scales = np.maximum(inverses @ power / len(power), 1e-12)
    misfits = len(power) * np.log(scales) + log_sums + scales * models[:, 1] / USUAL_WANDER_SHARE**2
    best = int(np.argmin(misfits))
    scale, (aliasing, wander, memory) = float(scales[best]), models[best].tolist()
    return Noise(reading_s, len(residual), scale, scale * aliasing, scale * wander, memory, misfits[best])


@lru_cache(4)
def _spectra(readings: int) -> tuple[Floats, Floats, Floats]:
    memories = np.geomspace(1, max(1, readings / MIN_MEMORIES_SEEN), MEMORIES)
    wanders = [(0, 1), *itertools.product(WANDER_RATIOS, memories)]
    models = np.array([(aliasing, *wander) for aliasing in ALIASING_RATIOS for wander in wanders])
    aliasing, wander, memory = models.T[:, :, None]
    cosine, kept = np.cos(np.pi * np.arange(1, readings) / readings), np.exp(-1 / memory)
    spectra = 1 + 2 * aliasing * (1 - cosine) + wander * (1 - kept**2) / (1 - 2 * kept * cosine + kept**2)
    return models, 1 / spectra, np.log(spectra).sum(axis=1)
