"""Cut the lives of a job's containers into steps: each restart begins one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabriclens.formats.kubernetes.owners import Membership
from fabriclens.formats.kubernetes.pods import Life

# Pods that fall with one that has restarted do so within this time. Those that outlast it carry on.
CARRIES_ON_AFTER_S = 60


@dataclass(frozen=True)
class PodRun:
    """A life, with what must be remembered of its pod once that is deleted."""

    life: Life
    member: Membership
    pod: str
    main: str
    host: str
    gpus: int
    has_gpus: bool
    ranks: int
    ranks_follow_index: bool

    @property
    def seat(self) -> object:
        """What its replacement has too."""
        return self.pod if self.member.index is None else (self.member.team, self.member.index)

    @property
    def launches(self) -> bool:
        return self.member.role == "launcher" and not self.has_gpus

    @property
    def until(self) -> float:
        return math.inf if self.life.end is None else self.life.end


@dataclass
class Step:
    number: int
    start: float
    stints: list[PodRun] = field(default_factory=list)
    followed_at: float | None = None

    @property
    def _deciding(self) -> list[PodRun]:
        """MPI's workers only wait for their launcher."""
        return [stint for stint in self.stints if stint.launches] or self.stints

    @property
    def end(self) -> float:
        last = max((stint.until for stint in self._deciding), default=self.start)
        return max(self.start, min(self.followed_at or math.inf, last))

    @property
    def state(self) -> str:
        """That of the first to end badly; the others fall with it."""
        if math.isinf(end := self.end):
            return "RUNNING"
        ended = sorted((s for s in self._deciding if s.until <= end), key=lambda stint: stint.until)
        bad = (stint.life.state for stint in ended if stint.life.state != "COMPLETED")
        return next(bad, "COMPLETED" if ended else "CANCELLED")

    def is_carried(self, stint: PodRun) -> bool:
        return self.number > 0 and stint.life.start < self.start


def cut_steps(stints: Iterable[PodRun], current: Step | None) -> list[Step]:
    """From the step that was current, whose number and start are told already, to the one that is."""
    ordered = sorted(stints, key=lambda stint: (stint.life.start, stint.pod))
    # A replacement may start while the pod that it replaces is still being stopped.
    ends: dict[str, float] = {}
    replaced_at: dict[object, float] = {}
    for stint in reversed(ordered):
        ends[stint.life.container] = min(stint.until, replaced_at.get(stint.seat, math.inf))
        replaced_at[stint.seat] = stint.life.start

    def carries_on(stint: PodRun, start: float) -> bool:
        return ends[stint.life.container] > start + CARRIES_ON_AFTER_S

    steps = [Step(current.number, current.start) if current else Step(0, ordered[0].life.start)]
    seen = _Seats()
    for stint in ordered:
        step, start = steps[-1], stint.life.start
        if step.is_carried(stint) and not carries_on(stint, step.start):
            continue
        if start > step.start and seen.is_restart(stint):
            step.followed_at, seen = start, _Seats()
            steps.append(Step(step.number + 1, start, [s for s in step.stints if carries_on(s, start)]))
            for carried in steps[-1].stints:
                seen.add(carried)
        steps[-1].stints.append(stint)
        seen.add(stint)
    return steps


class _Seats:
    """Those taken in one step."""

    def __init__(self) -> None:
        self._taken: set[object] = set()
        self._last_end, self._first_loss = -math.inf, math.inf

    def add(self, stint: PodRun) -> None:
        self._taken.add(stint.seat)
        self._last_end = max(self._last_end, stint.until)
        if stint.member.index is None and stint.life.state != "COMPLETED":
            self._first_loss = min(self._first_loss, stint.until)

    def is_restart(self, stint: PodRun) -> bool:
        """Without an index, a replacement is known only by coming after a loss."""
        start = stint.life.start
        replaces = stint.seat in self._taken or (stint.member.index is None and self._first_loss <= start)
        return bool(self._taken) and (replaces or self._last_end <= start)
