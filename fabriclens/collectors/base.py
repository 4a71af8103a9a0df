"""What a collector is."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fabriclens.model.records import Records


class AbsentError(Exception):
    """This machine has no such hardware or program. That is not a failure."""


@dataclass(frozen=True)
class Reading:
    records: Records = field(default_factory=dict)
    complete: frozenset[str] = frozenset()
    """Kinds of fact that `records` lists in full, so that one that is no longer listed has ended."""


@dataclass(frozen=True)
class Collector:
    name: str
    interval_s: float
    read: Callable[[float], Reading]
    """Takes the time. A fact may leave out `start` to mean "since it was first seen"."""
