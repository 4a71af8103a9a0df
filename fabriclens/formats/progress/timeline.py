"""A log's reports as iterations with a length and an end."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.progress.reports import BAR, LONGEST_STEP_S, Report, ReportParser
from fabriclens.model.records import Record
from fabriclens.model.times import moment

# A counter that falls further than this was restarted; less is another rank repeating it.
RESTART_AFTER = 20
# A progress bar's clock counts whole seconds.
BAR_CLOCK_FROM_S = 10
MOST_ACCOUNTS = 64
_WORLD_SIZE = re.compile(r"using world size: (\d{1,9})")


@dataclass(frozen=True)
class _Step:
    report: Report
    seconds: float
    since_last_s: float
    """The time that passed since the step reported before it."""
    near: float | None
    """A time from another line, close to its end."""


@dataclass
class _Account:
    """The reports of one style."""

    first: Report
    last: Report | None = None
    reports: int = 0
    covered_s: float = 0
    steps: list[_Step] = field(default_factory=list)
    seen_stamp: float | None = None

    def add(self, report: Report, latest_stamp: float | None) -> None:
        last, advanced, restarted = self.last, 1, False
        if last and report.iteration is not None and last.iteration is not None:
            advanced = report.iteration - last.iteration
            restarted = advanced < -RESTART_AFTER or report.iteration <= 1 < last.iteration - 1
            if advanced <= 0 and not restarted:
                return
        self.reports, advanced = self.reports + 1, max(1, advanced)
        self.last = last if last and report.iteration is None and last.iteration is not None else report
        seconds = report.seconds
        if seconds is None and last and last.stamp and report.stamp and not restarted:
            seconds = round((report.stamp - last.stamp) / advanced, 6)
        if seconds and 0 < seconds < LONGEST_STEP_S:
            by_bar = (report.elapsed_s or 0) - ((last and last.elapsed_s) or 0)
            passed = by_bar if by_bar >= BAR_CLOCK_FROM_S else advanced * seconds
            near = latest_stamp if latest_stamp != self.seen_stamp else None
            # Before the first report, the last dated line is the start of training.
            self.steps.append(_Step(report, seconds, passed, near + passed if near and not last else near))
            self.covered_s += passed
        self.seen_stamp = latest_stamp


class Timeline:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._parser = ReportParser(patterns)
        self._accounts: dict[tuple[str, int | None], _Account] = {}
        self._latest_stamp: float | None = None
        self._last_end = 0.0
        self._world_size: int | None = None

    def feed(self, line: str, stamp: float | None) -> bool:
        self._latest_stamp = stamp or self._latest_stamp
        if report := self._parser.parse(line, stamp):
            key = (report.style.name, report.total)
            if key in self._accounts or len(self._accounts) < MOST_ACCOUNTS:
                self._accounts.setdefault(key, _Account(report)).add(report, self._latest_stamp)
            return report.seconds is not None or stamp is not None
        if size := _WORLD_SIZE.search(line):
            self._world_size = int(size[1])
        return False

    def news(self, origin: Origin) -> list[Record]:
        """Of a growing file, last written at the origin's time. The lines' own zone need not be known."""
        account = self._best()
        steps = account.steps if account else []
        for other in self._accounts.values():
            other.steps = []
        if not steps:
            return []
        # Times that add up to more than has passed are squeezed, so that none lands before the last.
        scale = min(1, max(origin.time - self._last_end, 1e-3) / sum(step.since_last_s for step in steps))
        self._last_end = origin.time
        return _rows(steps, _back_to_back(steps, len(steps) - 1, origin.time, scale), origin)

    def whole(self, origin: Origin) -> Parsed:
        parsed, account = Parsed("training-log"), self._best()
        if not account or not account.last:
            return parsed
        steps, first, last = account.steps, account.first, account.last
        parsed.details = {
            "style": first.style.name,
            "reports": account.reports,
            "world_size": self._world_size,
            "total_iterations": first.total,
            "first": {"iteration": first.iteration, **first.speeds},
            "last": {"iteration": last.iteration, **last.speeds},
        }
        ends = [step.report.stamp for step in steps if step.report.stamp]
        if len(ends) < len(steps):
            anchors = [(position, step.near) for position, step in enumerate(steps) if step.near]
            ends = _back_to_back(steps, *(anchors[-1] if anchors else (len(steps) - 1, origin.time)))
            source = "the dated lines between them" if anchors else "the file's last change"
            parsed.notes.append(
                f"The log's steps carry no times, so they are laid back to back from {source}, "
                f"ending at {moment(ends[-1]):%Y-%m-%d %H:%M:%S} UTC. Their numbers are exact."
            )
        parsed.records["iterations"] = _rows(steps, ends, origin)
        return parsed

    def _best(self) -> _Account | None:
        # Evaluation has a bar of its own, which moves faster and ends sooner.
        bars = [account for account in self._accounts.values() if account.first.style.name == BAR]
        others = [account for account in self._accounts.values() if account.first.style.name != BAR]
        candidates = others + sorted(bars, key=lambda bar: bar.covered_s)[-1:]
        return max(candidates, key=lambda a: (a.covered_s > 0, a.reports * a.first.style.trust), default=None)


def _back_to_back(steps: list[_Step], anchor: int, time: float, scale: float = 1) -> list[float]:
    passed = list(itertools.accumulate(step.since_last_s * scale for step in steps))
    return [max(0, round(time + end - passed[anchor], 6)) for end in passed]


def _rows(steps: list[_Step], ends: list[float], origin: Origin) -> list[Record]:
    return [
        {"ts": end, **origin.in_step, "iteration": step.report.iteration, "duration_s": step.seconds}
        for step, end in zip(steps, ends, strict=True)
    ]
