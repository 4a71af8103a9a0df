"""How the pace of a healthy job varies from step to step."""

import csv
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from fabriclens.arrays import Floats

FITTED_TABLE = Path(__file__).with_name("fitted_noise.csv")


@dataclass(frozen=True)
class NoiseModel:
    """The terms add up to the logarithm of a step's time, so a size of 0.05 is about 5%."""

    name: str
    white: float = 0
    wander: float = 0
    """The standard deviation of an AR(1) process."""
    memory_steps: float = 1
    spike_rate: float = 0
    """Spikes begun per step. Their sizes are lognormal, their lengths geometric."""
    spike_median: float = 0
    spike_spread: float = 0
    spike_steps: float = 1
    spike_most: float = 1.5
    chore: float = 0
    """A step that takes longer like clockwork, as for logging or garbage collection."""
    chore_every_steps: float = 1
    sawtooth: float = 0
    sawtooth_steps: float = 1

    def factors(self, chance: np.random.Generator, steps: int) -> Floats:
        """Each step's time against the usual."""
        kept = math.exp(-1 / self.memory_steps)
        shocks = chance.normal(0, self.wander, steps)
        shocks[1:] *= math.sqrt(1 - kept**2)
        wandered = itertools.accumulate(shocks.tolist(), lambda level, shock: kept * level + shock)
        logs = np.fromiter(wandered, np.float64) + chance.normal(0, self.white, steps)
        extra = np.zeros(steps)
        for first in np.flatnonzero(chance.random(steps) < self.spike_rate):
            size = min(self.spike_median * chance.lognormal(0, self.spike_spread), self.spike_most)
            extra[first : first + chance.geometric(1 / self.spike_steps)] = size
        count = np.arange(steps) + chance.integers(10**6)
        extra = np.maximum(extra, self.chore * (count % self.chore_every_steps < 1))
        logs += extra + self.sawtooth * (count / self.sawtooth_steps % 1 - 0.5)
        return np.asarray(np.exp(logs), np.float64)


@dataclass(frozen=True)
class Replay:
    """A real run's step times, in their order."""

    name: str
    seconds: Sequence[float]

    def factors(self, chance: np.random.Generator, steps: int) -> Floats:
        return np.resize(np.array(self.seconds, np.float64) / np.median(self.seconds), steps)


PARAMETERS = [field.name for field in fields(NoiseModel) if field.name != "name"]
# Set by hand, and rougher than the fitted runs: variable batches, shared hosts, a slow garbage collector.
ASSUMED_MODELS = (
    NoiseModel("uneven", white=0.1, wander=0.01, memory_steps=30),
    NoiseModel("drifting", white=0.02, wander=0.05, memory_steps=100),
    NoiseModel("restless", white=0.04, wander=0.04, memory_steps=15),
    NoiseModel(
        "spiky", 0.02, 0.015, 50, spike_rate=0.015, spike_median=0.3, spike_spread=0.8, spike_steps=2.5
    ),
    NoiseModel("sawtooth", white=0.015, wander=0.01, memory_steps=50, sawtooth=0.12, sawtooth_steps=90),
)


def fitted_models() -> list[NoiseModel]:
    """One for each real run; `python -m benchmarks.fit_noise` writes the table."""
    with FITTED_TABLE.open(encoding="utf-8") as table:
        return [
            NoiseModel(row["name"], *(float(row[name]) for name in PARAMETERS))
            for row in csv.DictReader(table)
        ]
