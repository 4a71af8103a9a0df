"""Faults, as physical changes. None of them says what a verdict should be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

Span = tuple[float, float]
ALWAYS: tuple[Span, ...] = ((-math.inf, math.inf),)


@dataclass(frozen=True, eq=False)
class Fault:
    """Links are directed and go by port number; hosts and GPUs by their number; jobs by their id."""

    spans: tuple[Span, ...] = ALWAYS
    speed: Mapping[int, float] = field(default_factory=dict)
    """A cable's share of its nominal speed; 0 is down."""
    throughput: Mapping[int, float] = field(default_factory=dict)
    """The share of a link's speed that its sender can use, with no trace on the link."""
    damage: Mapping[int, float] = field(default_factory=dict)
    """The share of a link's frames that arrive damaged."""
    loss: Mapping[int, float] = field(default_factory=dict)
    """The share that vanishes uncounted."""
    overflow: Mapping[int, float] = field(default_factory=dict)
    """The share that the receiver drops for lack of buffer."""
    pause: Mapping[int, float] = field(default_factory=dict)
    """The share of time for which a link's receiver stops it."""
    steer: Mapping[int, int] = field(default_factory=dict)
    """Flows, by number, that are hashed onto a link."""
    background: Mapping[int, float] = field(default_factory=dict)
    """Traffic of no job, as a share of a link's speed."""
    clock: Mapping[tuple[int, int], float] = field(default_factory=dict)
    """A (host, GPU)'s share of its usual clock."""
    pcie: Mapping[tuple[int, int], float] = field(default_factory=dict)
    """A (host, NIC)'s share of its usual PCIe bandwidth."""
    cpu_wait: Mapping[int, float] = field(default_factory=dict)
    io_wait: Mapping[int, float] = field(default_factory=dict)
    work: Mapping[tuple[int, int], float] = field(default_factory=dict)
    """A (host, GPU)'s compute time against the usual; infinite if its rank stops."""
    roving_work: Mapping[str, float] = field(default_factory=dict)
    """The same, for another rank of a job in each iteration."""
    transfer: Mapping[str, float] = field(default_factory=dict)
    """A job's transfer time against the usual, for a reason that no counter shows."""
    lost_gpu: tuple[int, int] | None = None
    """It reports nothing more."""
    events: tuple[tuple[float, str, str, str, str, str], ...] = ()
    """(time, device, kind, component, code, text)"""

    def active_at(self, time: float) -> bool:
        return any(start <= time < end for start, end in self.spans)
