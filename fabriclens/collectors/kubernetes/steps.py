"""Cut the lives of a job's containers into steps: each restart begins one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabriclens.formats.kubernetes.owners import Membership
from fabriclens.formats.kubernetes.pods import Life

# Pods that fall with one that has restarted do so within this time. Those that outlast it carry on.
CARRIES_ON_AFTER_S = 60
# Kubernetes takes 40 to 55 s to find that a node is silent, so the pods that fall with it end first.
NODE_MISSED_AFTER_S = 60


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
    ranks: int | None
    ranks_follow_index: bool

    @property
    def slot(self) -> object:
        """Its place in the job, which its replacement has too."""
        return self.pod if self.member.index is None else (self.member.team, self.member.index)

    @property
    def launches(self) -> bool:
        return self.member.launches

    @property
    def until(self) -> float:
        return math.inf if self.life.end is None else self.life.end


@dataclass
class Step:
    number: int
    start: float
    stints: list[PodRun] = field(default_factory=list)
    """Its pods' runs, under the name that they have in state files."""
    followed_at: float | None = None

    @property
    def _deciding(self) -> list[PodRun]:
        """MPI's workers only wait for their launcher."""
        return [pod_run for pod_run in self.stints if pod_run.launches] or self.stints

    @property
    def end(self) -> float:
        last = max((pod_run.until for pod_run in self._deciding), default=self.start)
        return max(self.start, min(self.followed_at or math.inf, last))

    @property
    def state(self) -> str:
        """That of the first to end badly; the others fall with it."""
        if math.isinf(end := self.end):
            return "RUNNING"
        ended = sorted((s for s in self._deciding if s.until <= end), key=lambda pod_run: pod_run.until)
        first = next((pod_run for pod_run in ended if pod_run.life.state != "COMPLETED"), None)
        if ended and not first:
            return "COMPLETED"
        fell_at = first.until if first else end
        if any(s.life.state == "NODE_FAIL" and s.until <= fell_at + NODE_MISSED_AFTER_S for s in self.stints):
            return "NODE_FAIL"
        return first.life.state if first else "CANCELLED"

    def is_carried(self, pod_run: PodRun) -> bool:
        return self.number > 0 and pod_run.life.start < self.start


def cut_steps(pod_runs: Iterable[PodRun], current: Step | None) -> list[Step]:
    """From the step that was current, whose number and start are reported already, to the one that is."""
    ordered = sorted(pod_runs, key=lambda pod_run: (pod_run.life.start, pod_run.pod))
    # A replacement may start while the pod that it replaces is still being stopped.
    ends: dict[str, float] = {}
    replaced_at: dict[object, float] = {}
    for pod_run in reversed(ordered):
        ends[pod_run.life.container] = min(pod_run.until, replaced_at.get(pod_run.slot, math.inf))
        replaced_at[pod_run.slot] = pod_run.life.start

    def carries_on(pod_run: PodRun, start: float) -> bool:
        return ends[pod_run.life.container] > start + CARRIES_ON_AFTER_S

    steps = [Step(current.number, current.start) if current else Step(0, ordered[0].life.start)]
    seen = _Slots()
    for pod_run in ordered:
        step, start = steps[-1], pod_run.life.start
        if step.is_carried(pod_run) and not carries_on(pod_run, step.start):
            continue
        if start > step.start and seen.is_restart(pod_run):
            step.followed_at, seen = start, _Slots()
            steps.append(Step(step.number + 1, start, [s for s in step.stints if carries_on(s, start)]))
            for carried in steps[-1].stints:
                seen.add(carried)
        steps[-1].stints.append(pod_run)
        seen.add(pod_run)
    return steps


class _Slots:
    """Those that are taken in one step."""

    def __init__(self) -> None:
        self._taken: set[object] = set()
        self._last_end, self._first_loss = -math.inf, math.inf

    def add(self, pod_run: PodRun) -> None:
        self._taken.add(pod_run.slot)
        self._last_end = max(self._last_end, pod_run.until)
        if pod_run.member.index is None and pod_run.life.state != "COMPLETED":
            self._first_loss = min(self._first_loss, pod_run.until)

    def is_restart(self, pod_run: PodRun) -> bool:
        """Without an index, a replacement is known only by coming after a loss."""
        start = pod_run.life.start
        replaces = pod_run.slot in self._taken or (pod_run.member.index is None and self._first_loss <= start)
        return bool(self._taken) and (replaces or self._last_end <= start)
