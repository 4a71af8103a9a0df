"""One file of a job's output: its steps, its messages and its settings."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from statistics import median

from fabriclens.formats.gpu.lspci import PciListing
from fabriclens.formats.gpu.xids import KernelLog
from fabriclens.formats.logs.clock import DAY_S
from fabriclens.formats.logs.job_output import JobOutput
from fabriclens.formats.logs.last_words import move_last_words
from fabriclens.formats.logs.launch_banners import LaunchBanners
from fabriclens.formats.logs.lines import LineReader
from fabriclens.formats.logs.messages import Message, Messages
from fabriclens.formats.logs.run_settings import SHAPES, read_settings
from fabriclens.formats.nccl.benchmark import Benchmark
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed
from fabriclens.formats.progress.dating import MAX_QUIET_END_S, DatedLine, Dating
from fabriclens.formats.progress.spellings import OF_TOKENS, Role
from fabriclens.formats.progress.step_series import StepSeries
from fabriclens.formats.progress.timeline import Timeline, iteration_row
from fabriclens.formats.progress.timing import Step
from fabriclens.formats.signatures import signatures
from fabriclens.model import units
from fabriclens.model.messages import COUNTED_UNIT, TOTAL_STEPS, Milestone
from fabriclens.model.records import Record
from fabriclens.model.times import LATEST_S, moment

YEAR_S = 365.25 * DAY_S
RATE_PARTS, STEADY_RATE = 10, 1.05


class JobLog:
    """`output` takes the lines that only make sense with those of the job's other files."""

    def __init__(
        self, origin: Origin, output: JobOutput, patterns: Sequence[str], format_: str = "training-log"
    ) -> None:
        self.origin, self._output, self._format = origin, output, format_
        self._reader, self.timeline, self.messages = (
            LineReader(origin.zone, origin.time),
            Timeline(patterns),
            Messages(),
        )
        self.kernel, self.benchmark = KernelLog(origin), Benchmark()
        self._devices = PciListing()
        self._dated: list[DatedLine] = []
        self._settings: list[tuple[int, str, str]] = []
        self._last_value: dict[str, str] = {}
        self._has_signature = False
        self._openings = LaunchBanners()
        self.length = 0
        self.formats: set[str] = set()
        """Those of the other readers that took a line."""
        self.notes: list[str] = []

    def feed(self, raw: str, received: float | None = None) -> None:
        line = self._reader.read(raw, received)
        taken_by = self._output.feed(line)
        if taken_by != "nccl-inspector":
            signature = self.messages.feed(line)
            self._has_signature |= bool(signature)
            if signature and signature.ends_a_job:
                self.timeline.breaks.append(line.position)
            # Not one or the other: a step's line may be glued to the end of another process's.
            if (milestone := self.timeline.feed(line)) and not signature:
                text = (
                    units.shortened(line.undated.strip(" |"), 100) if milestone == Milestone.RESHAPE else None
                )
                self.messages.add(Message(line.position, milestone, line.stamp, text))
            self._openings.feed(line, is_starting=not self.timeline.has_trained)
            for name, value in read_settings(line.text).items() if not taken_by else ():
                self._note_setting(name, value, line.position)
        if not taken_by and (narrow := self._devices.feed(line)):
            self.messages.add(narrow)
            self._has_signature = True
        if line.stamp:
            self._dated.append(DatedLine(line.position, line.stamp))
        if taken_by:
            self.formats.add(taken_by)
        if self.benchmark.feed(line.text):
            self.formats.add("nccl-tests")
        if self.kernel.feed(line.plain):
            self.formats.add("kernel-log")
        self.length = line.position

    def _note_setting(self, name: str, value: str, position: int) -> None:
        if self._last_value.get(name) != value:
            self._last_value[name] = value
            self.timeline.settings.setdefault(name, value)
            self._settings.append((position, name, value))

    @cached_property
    def account(self) -> StepSeries | None:
        return self.timeline.account()

    @property
    def steps(self) -> list[Step]:
        return self.account.timing.steps if self.account else []

    @property
    def tells_of_a_job(self) -> bool:
        return bool(self.account or self._has_signature)

    @cached_property
    def dated_lines(self) -> list[DatedLine]:
        lines, positions = list(self._dated), [line.position for line in self._dated]
        for message in self.messages.all():
            # An undated time-out is over by the next dated line.
            if message.waited_s and (at := bisect_left(positions, message.position)) < len(lines):
                lines[at] = replace(lines[at], waited_s=message.waited_s)
        return lines

    @property
    def finished(self) -> bool:
        return bool(self.account and self.steps and self.account.ends_at(self.steps[-1]))

    @property
    def has_years(self) -> bool:
        return self._reader.clock.has_years

    @property
    def has_nvlink(self) -> bool:
        """By the name of its GPUs."""
        return any(name == "GPU" and "sxm" in value for _, name, value in self._settings)

    def read(self, latest: float, near: float | None) -> Parsed:
        """What has no time ends at `latest`. A date without its year is put `near` the job's other files."""
        shift = self._shift(near)
        lines = [DatedLine(line.position, line.stamp + shift, line.waited_s) for line in self.dated_lines]
        for step in self.steps:
            step.stamp = step.stamp and step.stamp + shift
        dating = Dating(self.steps, lines, latest, self.origin.zone)
        format_ = self._format if self.account else min(self.formats, default="job-log")
        parsed = Parsed(format_, notes=self.notes)
        messages = self.messages.all() + self._openings.launches([step.position for step in self.steps])
        messages.sort(key=lambda message: message.position)
        if self.account and self.steps:
            move_last_words(messages, self.account)
        for message in messages:
            message.stamp = message.stamp and message.stamp + shift
        if account := self.account:
            other_work = self.timeline.other_work(account)
            parsed.details = _details(account)
            parsed.is_dated = dating.by_stamps or dating.by_other_lines
            parsed.records["iterations"] = [
                iteration_row(account, step, end, other, self.origin)
                for step, end, other in zip(self.steps, dating.ends, other_work, strict=False)
            ]
            messages += self._milestones(account, other_work[-1])
            parsed.notes += self._how_dated(dating)
        settings = self._first_settings()
        parsed.details |= {"world_size": int(settings["world size"])} if "world size" in settings else {}
        parsed.records["settings"] = [
            {**self.origin.in_step, "name": n, "value": v} for n, v in settings.items()
        ]
        parsed.records["job_messages"] = rows = self._rows(messages, dating, lines)
        parsed.records["events"] = list(_hardware_events(rows))
        return parsed

    def _shift(self, near: float | None) -> float:
        if not self._dated:
            return 0
        last = self._dated[-1].stamp
        if not self._reader.clock.has_dates:
            return -DAY_S * round((last - (near or self.origin.time)) / DAY_S + (0 if near else 0.49))
        if not near or not (years := round((near - last) / YEAR_S)):
            return 0
        then = datetime.fromtimestamp(last, self.origin.zone)
        return (
            then.replace(year=then.year + years, day=min(then.day, 28)).timestamp()
            - then.replace(day=min(then.day, 28)).timestamp()
        )

    def _first_settings(self) -> dict[str, str]:
        """Of the last attempt, the first value of each: later ones are often an evaluation's."""
        by_attempt = self._settings_by_attempt()
        settings = {name: value for attempt in by_attempt for name, value in attempt.items()}
        counter = self.account.count.counter if self.account else None
        if self.account and not counter:
            # How many steps lie between two such lines is not known.
            settings[COUNTED_UNIT] = "report"
        elif counter and counter.role is Role.EPOCH:
            settings[COUNTED_UNIT] = "epoch"
        if self.steps and (total := self.steps[-1].total):
            settings[TOTAL_STEPS] = str(total)
        return settings

    def _settings_by_attempt(self) -> list[dict[str, str]]:
        ends = [
            before.position for before, step in zip(self.steps, self.steps[1:], strict=False) if step.begins
        ]
        attempts: list[dict[str, str]] = [{} for _ in range(len(ends) + 1)]
        for position, name, value in self._settings:
            attempts[sum(position > end for end in ends)].setdefault(name, value)
        return attempts

    def _milestones(self, account: StepSeries, after_steps: str | None) -> list[Message]:
        steps, found = self.steps, []
        for step, following in zip(steps, [*steps[1:], None], strict=False):
            is_last = not following or following.begins or following.total != step.total
            if is_last and account.ends_at(step):
                found.append(Message(step.position, Milestone.FINISH))
        if not steps:
            last = account.count.rows[-1]
            found.append(
                Message(
                    last.report.position,
                    Milestone.UNTIMED_STEP,
                    subject=str(last.iteration),
                    text=_throughput(account),
                )
            )
        if steps and after_steps:
            found.append(Message(steps[-1].position, Milestone.OTHER_WORK, text=after_steps))
        known: dict[str, str] = {}
        for position, name, value in self._settings:
            if steps and name in SHAPES and position > steps[0].position and known.get(name, value) != value:
                found.append(Message(position, Milestone.RESHAPE, text=f"{name} {known[name]} → {value}"))
            known[name] = value
        return found[:1000]

    def _rows(self, messages: list[Message], dating: Dating, lines: Sequence[DatedLine]) -> list[Record]:
        rows: list[Record] = []
        if self.account:
            rows.append({"ts": dating.start, "line": 0, "kind": Milestone.START})
            if lines and 0 < lines[-1].stamp - max(dating.ends, default=dating.start) < MAX_QUIET_END_S:
                messages.append(Message(lines[-1].position + 1, Milestone.END, lines[-1].stamp))
        time = dating.start if self.steps else 0
        for message in sorted(messages, key=lambda message: message.position):
            time = max(time, dating.of(message.position, message.stamp, message.waited_s or 0))
            host = message.host or (self.origin.host if self.origin.host != UNKNOWN_HOST else None)
            rows.append(
                {
                    "ts": round(time, 6),
                    "line": message.position,
                    "kind": message.kind,
                    "rank": message.rank,
                    "host": host,
                    "subject": message.subject,
                    "waited_s": message.waited_s,
                    "text": message.text,
                }
            )
        return [row | self.origin.in_step for row in rows]

    def _how_dated(self, dating: Dating) -> list[str]:
        if not self.steps or dating.by_stamps:
            return []
        if not dating.ends[-1] <= LATEST_S:
            return ["The log's step times add up to centuries, so one of them is damaged."]
        source = "the dated lines around them" if dating.by_other_lines else "the file's last change"
        return [
            f"The log's steps carry no times of day, so they are laid back to back from {source}, "
            f"ending at {moment(dating.ends[-1]):%Y-%m-%d %H:%M:%S} UTC. Their numbers are exact."
        ]


def _hardware_events(messages: list[Record]) -> Iterator[Record]:
    """Xids have a reader of their own."""
    for message in messages:
        signature = signatures().get(str(message["kind"]))
        if (
            signature
            and signature.is_of_a_host
            and signature.owner != "job"
            and not signature.id.startswith("xid")
        ):
            place = {"device": message["host"] or UNKNOWN_HOST, "component": message["subject"]}
            yield {
                "ts": message["ts"],
                **place,
                "kind": "host_error",
                "code": signature.id,
                "text": message["text"],
            }


def _throughput(account: StepSeries) -> str | None:
    """All that a rate tells where the size of a step is not known."""
    field = next((f for f in account.count.rows[-1].report.values if f.role is Role.WORK_RATE), None)
    rates = [row.report.values[field] for row in account.count.rows if field and field in row.report.values]
    if not field or len(rates) < 3 * RATE_PARTS:
        return None
    size = len(rates) // RATE_PARTS
    parts = [median(rates[start : start + size]) for start in range(0, size * RATE_PARTS, size)]
    unit = _rate_name(field.name).replace("_per_", "/")
    if max(parts) < STEADY_RATE * min(parts):
        return f"its throughput was steady at {units.number(median(parts))} {unit}"
    course = ", ".join(map(units.number, parts))
    return f"its throughput changed (by tenths of the run: {course} {unit})"


def _rate_name(words: str) -> str:
    return "tokens_per_s" if OF_TOKENS.search(words) else "samples_per_s"


def _details(account: StepSeries) -> dict[str, object]:
    rows, counter = account.count.rows, account.count.counter
    first, last = (
        {"iteration": row.iteration}
        | {_rate_name(f.name): v for f, v in row.report.values.items() if f.role is Role.WORK_RATE}
        for row in (rows[0], rows[-1])
    )
    return {
        "style": account.kind.style,
        "counter": counter and (counter.name or "N/TOTAL"),
        "clock": account.timing.clock,
        "duration": account.timing.duration,
        "reports": len(rows),
        "total_iterations": rows[-1].total,
        "first": first,
        "last": last,
    }
