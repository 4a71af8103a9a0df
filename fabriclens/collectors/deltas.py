"""Running totals to amounts per interval."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Deltas(Generic[Key]):
    """A total that fell was reset or wrapped: its amount is unknown, so it is left out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._time = 0.0
        self._totals: Mapping[Key, Mapping[str, int]] = {}

    def update(self, totals: Mapping[Key, Mapping[str, int]]) -> tuple[float, dict[Key, dict[str, int]]]:
        """The seconds since the last call, and the amounts of what was there both times."""
        now = self._clock()
        amounts = {
            key: {name: total - old[name] for name, total in new.items() if total >= old.get(name, total + 1)}
            for key, new in totals.items()
            if (old := self._totals.get(key)) is not None
        }
        elapsed, self._time, self._totals = now - self._time, now, totals
        return elapsed, amounts
