"""Compare a run with an earlier one. It is the only healthy past of a job that was slow from its start."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fabriclens.correlator.causes.common.suspects import Explanation
from fabriclens.correlator.diagnosis.findings import StepFinding, step_finding
from fabriclens.correlator.jobs.lifetime import recorded_life
from fabriclens.correlator.jobs.runs import Run, list_runs
from fabriclens.correlator.pace.signals import MAX_NICS
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import evenly, overlap
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Comparison, Finding
from fabriclens.model.causes import Cause
from fabriclens.model.messages import TOTAL_STEPS
from fabriclens.model.times import moment
from fabriclens.store.queries.facts import read_facts

MAX_RUNS, MAX_CANDIDATES = 3, 20  # Each earlier run that is tried costs queries.
# A name such as "sweep" covers many workloads. The same model sends the same bytes per iteration.
SAME_WORK_SHARE = 0.05
MIN_SLOWER_SHARE = 0.08  # Two healthy runs differ a little.
BASELINE_S = 6 * 3600  # The end of an earlier run says enough about its usual pace.


def compare(window: StepWindow, run: Run, chosen: Run | None) -> Comparison | None:
    """With the run chosen; or else with the fastest recent run of the same user, name and size."""
    if chosen:
        other = _main_window(window, chosen)
        return _comparison(window, run, other, chosen) if other else None
    recent = islice(_earlier_runs(window, run), MAX_RUNS)
    comparisons = [_comparison(window, run, other, earlier) for earlier, other in recent]
    return max(comparisons, key=lambda c: (c.same_work is not False, c.slower_by or 0), default=None)


def _earlier_runs(window: StepWindow, run: Run) -> Iterator[tuple[Run, StepWindow]]:
    if not (run.user and run.name and window.pace):
        return
    equal = {"cluster": run.cluster, "user": run.user, "name": run.name}
    namesakes = list_runs(window.snapshot.engine, equal)
    candidates = [other for other in namesakes if other.end <= run.start and other != run]
    for earlier in reversed(candidates[-MAX_CANDIDATES:]):
        if (other := _main_window(window, earlier, same_size=True)) and other.pace:
            yield earlier, other


def _main_window(window: StepWindow, run: Run, *, same_size: bool = False) -> StepWindow | None:
    engine = window.snapshot.engine
    if not (life := recorded_life(engine, run)):
        return None
    start = life[0] if window.log and not same_size else max(life[0], life[1] - BASELINE_S)
    snapshot = ClusterSnapshot(engine, run.cluster, start, life[1])
    placement = max(
        snapshot.steps_of(run), key=lambda step: min(step.end, snapshot.end) - max(step.start, snapshot.start)
    )
    sizes = {(len(step.hosts), len(step.gpus)) for step in (placement, window.placement)}
    recorded_s = overlap((placement.start, placement.end), (snapshot.start, snapshot.end))
    if not recorded_s or (same_size and len(sizes) > 1):
        return None
    return StepWindow(snapshot, placement, life)


def _bytes_per_s(window: StepWindow) -> float:
    nics = evenly(window.nics, MAX_NICS) if window.screens_links else window.nics
    sent = window.grid.mean(window.counters.sent(nics), window.quiet)
    known = window.placement.uses_network and len(sent) and window.pace
    return float(sent.mean()) * len(window.nics) if known else np.nan


def _comparison(window: StepWindow, run: Run, other: StepWindow, earlier: Run) -> Comparison:
    now, then = _bytes_per_s(window), _bytes_per_s(other)
    slower_by = same_work = None
    logged = [w.log.accounting for w in (window, other) if w.log and w.log.accounting]
    if len(logged) == 2:
        slower_by = logged[0].slower_than(logged[1])
    elif window.iteration_s and other.iteration_s:
        slower_by = window.iteration_s / other.iteration_s - 1
        if now > 0 and then > 0:
            same_work = abs(now / then * (1 + slower_by) - 1) <= SAME_WORK_SHARE
    elif now > 0 and then > 0:
        slower_by = then / now - 1
    old, new = _settings(other, earlier), _settings(window, run)
    names = sorted((old.keys() | new.keys()) - {TOTAL_STEPS}) if old and new else []
    changed = [name for name in names if old.get(name) != new.get(name)]
    return Comparison(
        job=earlier.job,
        run_start=moment(earlier.start),
        slower_by=None if slower_by is None else round(slower_by, 3),
        same_work=same_work,
        new_hosts=sorted(set(window.placement.hosts) - set(other.placement.hosts)),
        dropped_hosts=sorted(set(other.placement.hosts) - set(window.placement.hosts)),
        settings=[f"{name}: {old.get(name, 'unset')} → {new.get(name, 'unset')}" for name in changed],
    )


def _settings(window: StepWindow, run: Run) -> dict[str, str]:
    equal = {"cluster": run.cluster, "job": run.job, "step": window.placement.step}
    facts = read_facts(window.snapshot.engine, "settings", start=run.start, end=run.end, equal=equal)
    settings = {fact["name"]: fact["value"] or "" for fact in facts}
    return settings | ({"partition": run.partition} if run.partition else {})


def slower_than_baseline(window: StepWindow, comparison: Comparison, *, chosen: bool) -> bool:
    """Traffic alone cannot tell a slower run from another workload, so it counts only if the user says so."""
    comparable = chosen or (comparison.same_work is not False and window.iteration_s is not None)
    return comparable and (comparison.slower_by or 0) >= MIN_SLOWER_SHARE


def account_for(
    window: StepWindow, comparison: Comparison, step_findings: list[StepFinding], steady: list[Finding]
) -> None:
    """Lay the difference on what was wrong throughout; if nothing was, add it as unexplained."""
    slower_by = comparison.slower_by or 0
    at_work = window.judged_s * (1 - np.nan_to_num(window.deficit))
    slower = f"{units.percent(slower_by)} slower than job {comparison.job}"
    evidence = [f"at its best it is {slower}"]
    if accounting := window.log and window.log.accounting:
        at_work = (
            window.grid.widths * accounting.usual_s * accounting.count.sum() / (window.end - window.start)
        )
        evidence = [f"a usual step takes {units.step_time(accounting.usual_s)}, {slower}"]
    lost = at_work * slower_by / (1 + slower_by)
    if steady:
        known = sum(finding.lost_s or 0 for finding in steady[1:])
        total = max(0.0, float(lost @ window.grid.cover([window.focus])) - known)
        first = steady[0]
        first.lost_s, first.lost_range_s = round(total, 1), None
        first.evidence += evidence
        for interval in first.intervals:
            interval.lost_s = round(total * interval.seconds / sum(i.seconds for i in first.intervals), 2)
        return
    if new_hosts := units.listing(comparison.new_hosts, 8):
        evidence.append(f"hosts that job {comparison.job} did not use: {new_hosts}")
    evidence += [f"setting {setting}" for setting in comparison.settings]
    doubts = ["Nothing that was measured explains the difference from the earlier run."]
    if not comparison.same_work:
        doubts.append("It is not certain that the two runs do the same work per iteration.")
    action = "Undo the differences one at a time: settings first, then the new hosts."
    if not comparison.settings and not comparison.new_hosts:
        action = "No setting or host is known to differ. Compare the two runs' code, data and environment."
    explanation = Explanation(evidence, action, doubts=doubts)
    found = step_finding(window, Cause.UNEXPLAINED, None, explanation, [(window.start, window.end)], lost)
    if found and window.log:
        found.finding.title = f"running {slower}"
    step_findings += [found] if found else []
