"""Add what a step's own files say to a verdict. They know its pace and its end best."""

import itertools

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.timegrid import ratio, runs
from fabriclens.correlator.training import leads
from fabriclens.correlator.training.attempts import deaths, has, is_fatal
from fabriclens.correlator.training.failure import Failure, find_failure
from fabriclens.correlator.training.nccl_tests import judge_bandwidth
from fabriclens.correlator.training.profiles import find_late_rank, mean_shares, rank_times
from fabriclens.correlator.training.restarts import find_restarts
from fabriclens.correlator.training.slowness import VARYING, judge_slowness
from fabriclens.correlator.training.step_log import StepLog
from fabriclens.correlator.training.time_accounting import MAX_LONE_PAUSE_S, OTHER_WORK, TimeAccounting
from fabriclens.model import units
from fabriclens.model.answers.time_budget import Budget, Spent, in_words
from fabriclens.model.answers.verdict import Finding, Interval, RankTime, Status, StepPace
from fabriclens.model.causes import Cause
from fabriclens.model.messages import Milestone
from fabriclens.store.queries.job_logs import JobMessage

SPARK_POINTS = 48
MIN_REPORTS = 3
MIN_BESIDE_A_TRACE = 30
# Steps that differ by more than this from one report to the next are called noisy.
NOISY, VERY_UNEVEN = 0.05, 0.5
BATCH_CHANGE = 1.4
# Routine work is named in the summary once it takes this share of the run.
NOTABLE_SHARE = 0.2
_ROUTINE = (
    Spent.EVALUATION,
    Spent.CHECKPOINTS,
    Spent.EVALUATION_AND_CHECKPOINTS,
    Spent.EPOCH_CHANGES,
    Spent.OTHER_WORK,
    Spent.REGULAR_PAUSES,
)
_ALL_ALONG = (
    "Whether it was slow all along: a log shows only changes of pace. "
    "Compare it with a run that was healthy (--baseline)."
)


class LogJudgement:
    """`measured` are the findings from outside the job, and `stopped` is the one of them that ended it."""

    def __init__(
        self,
        log: StepLog,
        measured: list[Finding],
        stopped: Finding | None,
        nics: list[str],
        *,
        completed: bool,
        compared: bool,
    ) -> None:
        self.log, self.stopped, self._compared = log, stopped, compared
        self._budgeted: list[Finding] = []
        self.findings = [finding for finding in measured if finding is not stopped]
        self.budget: Budget = {}
        self.ruled_out: list[str] = []
        self.blind_spots: list[str] = []
        self.profiles: list[RankTime] = rank_times(log)
        self.status: Status = "unknown"
        self.remark = "these files hold no step times, and no error"
        """What the summary says of a job with no finding."""
        self.failure = None if completed else find_failure(log)
        self.paced = log.history is not None and len(log.history.end) > MIN_BESIDE_A_TRACE * bool(
            self.profiles
        )
        """By its log, and not only by a trace."""
        self._add_leads(nics)
        if log.history and self.paced:
            self._add_pace(log.history)
        elif log.last_step and not self.profiles:
            self.remark = f"its log counts up to {log.reached}, but gives no time stamp, duration or rate"
            if rate := next(
                (m.text for m in log.messages if m.kind == Milestone.UNTIMED_STEP and m.text), None
            ):
                self.remark = f": {rate}, up to {log.reached}; its log gives no times"
            self.blind_spots.append(
                "Its pace in seconds. Log a step time, or give its TensorBoard or W&B files."
            )
        if self.profiles:
            self._add_profiles()
        if log.bandwidth:
            self._add_bandwidth()
        self._add_ending()

    @property
    def unbudgeted(self) -> list[Finding]:
        """The findings whose cost is not in `budget`."""
        return [finding for finding in self.findings if not any(finding is own for own in self._budgeted)]

    @property
    def settles_it(self) -> bool:
        """Nothing that was not seen would change the answer."""
        error = self.failure and self.failure.status and self.failure.error
        return bool(error and error.is_a_cause) or bool(self.log.bandwidth and not self.log.history)

    def pace(self, step: str) -> StepPace | None:
        if not (history := self.log.history) or history.telling.sum() < MIN_REPORTS:
            return None
        edges = np.linspace(*self.log.focus, SPARK_POINTS + 1)
        routine = sum((history.excess[name] for name in _ROUTINE), history.excess[Spent.STARTUP])
        slowness = (history.seconds - routine / history.count) / history.usual_s
        points = []
        for start, end in itertools.pairwise(edges):
            weights = history.inside((start, end)) * history.spent * ~history.begins
            points.append(float(ratio(weights.sum(), weights @ (1 / slowness.clip(0.01)))))
        return StepPace(
            step=step,
            window=Interval.between(*self.log.focus),
            signal="iterations",
            usual_s=round(history.usual_s, 4),
            slowness=[None if np.isnan(point) else round(min(point, 10), 3) for point in points],
        )

    def _add_leads(self, nics: list[str]) -> None:
        for finding in self.findings:
            if finding.cause == Cause.TRANSPORT_FALLBACK:
                leads.explain_fallback(self.log, finding)
        found = leads.find_leads(self.log, nics)
        # Libfabric over TCP has no GPUDirect either.
        if any(lead.signature == "ofi_tcp_provider" for lead in found):
            self.findings = [f for f in self.findings if f.cause != Cause.TRANSPORT_FALLBACK or f.lost_s]
        told = self.failure and self.failure.finding.signature
        self.findings += (found := [lead for lead in found if lead.signature != told])
        self.blind_spots += [leads.UNMEASURED] * bool(found) + leads.unconfirmed(self.log)

    def _explained(self, history: TimeAccounting) -> Mask:
        explained = np.zeros(len(history.end), bool)
        for finding in self.findings:
            for span in finding.intervals if finding.lost_s and finding.cause != Cause.UNEXPLAINED else ():
                explained |= history.inside((span.start.timestamp(), span.end.timestamp())) > 0
        return explained

    def _add_pace(self, history: TimeAccounting) -> None:
        log = self.log
        slowness = judge_slowness(log, history, self._explained(history))
        restarts, self.budget = find_restarts(log)
        inside = history.inside(log.focus) * ~history.repeated
        self.budget |= {name: float(history.excess[name] @ inside) for name in (*_ROUTINE, Spent.STARTUP)}
        first_began = float(history.end[0] - history.spent[0])
        down_before = (
            sum(gap.seconds for gap in restarts.intervals if gap.end.timestamp() <= first_began + 1e-2)
            if restarts
            else 0
        )
        self.budget[Spent.STARTUP] += max(0, log.seconds_of((log.span[0], first_began)) - down_before)
        begun = [message.text for message in log.last_words if message.kind == Milestone.OTHER_WORK]
        after_s = log.seconds_of((float(history.end[-1]), log.span[1]))
        is_work = begun and not self.failure and after_s < MAX_LONE_PAUSE_S
        after = OTHER_WORK.get(begun[0], Spent.SHUTDOWN) if is_work else Spent.SHUTDOWN
        self.budget[Spent.SHUTDOWN] = 0
        self.budget |= slowness.budget
        self._budgeted += [*slowness.findings, *filter(None, [restarts])]
        self.findings += self._budgeted
        self.ruled_out += [*self._routine(history, inside), *slowness.ruled_out]
        self.budget[after] += after_s
        counted = float(history.count @ inside)
        pace = f"{log.steps(counted)} of {units.step_time(history.usual_s)}"
        if (history.telling & (inside > 0)).sum() < MIN_REPORTS:
            self.remark = f": it did {pace} on average, and its files are too coarse to show a change of pace"
            return
        remarks = [f"{pace} each", *slowness.remarks]
        if (noise := history.scatter) > NOISY:
            remarks.insert(
                1, f"though noisy (±{units.percent(noise)})" if noise < VERY_UNEVEN else "though very uneven"
            )
        works = history.reports.work[np.isfinite(history.reports.work)]
        parts = [np.median(part) for part in np.array_split(works, 8) if len(part)]
        changed = "its batch size" if parts and max(parts) > BATCH_CHANGE * min(parts) else None
        separate = sum(not attempt.is_restart for attempt in history.attempts)
        replanned = separate == 1 and log.changes_of_plan
        if (changed := changed or ("its plan" if replanned else None)) or slowness.is_planned:
            mean_s = np.average(history.seconds[history.telling], weights=history.count[history.telling])
            remarks[0] = f"{log.steps(counted)} of {units.step_time(mean_s)} on average"
            remarks[0] += f" as {changed} changed" * bool(changed)
        if false_starts := [] if restarts else _false_starts(history):
            remarks.append(f"after {units.count(len(false_starts), 'launch')} that died at start-up")
            self.ruled_out.append(f"An earlier launch died before its first step: {false_starts[-1].text}")
        if separate > 1:
            remarks.append(f"in {separate} separate runs")
        is_steady = noise < VERY_UNEVEN and not any(remark.startswith(VARYING) for remark in remarks)
        lead = "ran steadily" if is_steady else "kept up its earlier pace"
        self.status, self.remark = "healthy", f"it {lead}, {', '.join(remarks)}"
        for name in (*_ROUTINE, Spent.STARTUP):
            if (share := self.budget[name] / (log.focus[1] - log.focus[0])) >= NOTABLE_SHARE:
                self.remark += f"; {units.percent(share)} of its time went to {in_words(name)}"

    def _routine(self, history: TimeAccounting, inside: np.ndarray) -> list[str]:
        pauses = {
            name: f"{len(runs(history.excess[name] * inside > 0)):,} for {in_words(name)} "
            f"({units.duration(self.budget[name])})"
            for name in _ROUTINE
            if self.budget[name] >= 1
        }
        if regular := pauses.pop(Spent.REGULAR_PAUSES, None):
            regular = regular.replace(f" for {in_words(Spent.REGULAR_PAUSES)}", "")
        lines = [f"Pauses that the log announces: {units.together(list(pauses.values()))}."] * bool(pauses)
        lines += [
            f"Pauses that recur at a fixed count of steps, as evaluations and checkpoints do: {regular}."
        ] * bool(regular)
        if changes := self.log.changes_of_plan:
            lines.append(f"A change of plan is no slowdown: {units.listing(changes, 2)}.")
        return lines

    def _add_profiles(self) -> None:
        compute, waiting, idle = mean_shares(self.profiles)
        traced_s = max(time.seconds for time in self.profiles)
        late = find_late_rank(self.log, self.profiles)
        self.findings += filter(None, [late])
        self._budgeted += filter(None, [late])
        where = "GPU" if self.log.profiles[0].processor == "gpu" else "CPU"
        shown = (
            f"in a trace of {units.duration(traced_s)}, the {where} computed "
            f"{units.percent(compute)} of the time, "
            f"waited for communication {units.percent(waiting)} and was idle {units.percent(idle)}"
        )
        if not self.paced:
            self.remark = f": {shown}"
            self.budget = {
                Spent.COMPUTE: compute * traced_s,
                Spent.COMMUNICATION: waiting * traced_s,
                Spent.IDLE: idle * traced_s,
            }
        if len(self.profiles) == 1:
            self.blind_spots.append("The other ranks. With their traces, a late one would be named.")
        elif not late:
            self.ruled_out.append(
                f"A late rank: none of the {len(self.profiles)} traced waits much less than the others."
            )

    def _add_bandwidth(self) -> None:
        found, measured, compared = judge_bandwidth(self.log)
        self.findings += found
        if (
            any(finding.cause == Cause.DATA_CORRUPTION for finding in found)
            and self.failure
            and self.failure.finding.signature == "nccl_test_wrong_values"
        ):
            self.failure = None
        if not self.log.history:
            self.status = "healthy" if compared else "unknown"
            self.remark = measured + (
                "" if compared else ", and there is no run on other hosts to compare with"
            )
        self.ruled_out += [f"{units.sentence(measured)}."] * bool(self.findings or self.log.history)

    def _add_ending(self) -> None:
        failure, log = self.failure, self.log
        if failure and failure.status:
            self.stopped, self.status = _ending(failure, self.stopped), failure.status
        elif failure:
            self.remark += f". It ended {failure.when or 'early'} with {failure.finding.title}".replace(
                "with being", "by being"
            )
        elif self.paced and not has(log.last_words, Milestone.FINISH) and not self.stopped:
            self.blind_spots.append(
                f"How it ended. The log stops at {log.reached} with no error: it may be done, still running, "
                "or have been killed without a word."
            )
        if self.stopped and self.paced:
            self.budget[Spent.SHUTDOWN] = max(0, self.budget[Spent.SHUTDOWN] - (self.stopped.lost_s or 0))
        if self.status == "healthy" and self.paced and not self.findings and not self._compared:
            self.blind_spots.insert(0, _ALL_ALONG)


def _false_starts(history: TimeAccounting) -> list[JobMessage]:
    """The first error of each launch before the one that trained."""
    told = history.attempts[0].before
    last_start = max((message.line for message in told if message.is_a_start), default=0)
    errors = (next(filter(is_fatal, group)) for group in deaths(told))
    return [error for error in errors if error.line < last_start]


def _ending(failure: Failure, measured: Finding | None) -> Finding:
    """One finding from the log's first error and from what the counters or the ranks' states showed."""
    own, error = failure.finding, failure.error
    if not measured or measured.cause == Cause.LINK_ERRORS:
        return own
    if measured.cause != Cause.STALLED_RANK:
        measured.evidence += own.evidence[:1]
        return measured
    if not (error and error.is_a_cause):
        if measured.ranks:
            return measured
        own.evidence[:1] = measured.evidence
        return own
    own.lost_s, own.intervals = (
        (own.lost_s, own.intervals) if own.lost_s else (measured.lost_s, measured.intervals)
    )
    own.evidence[-1:-1] = [line for line in measured.evidence if " waited " in line]
    if own.ranks and set(own.ranks) <= set(measured.ranks):
        own.cause = measured.cause
    return own
