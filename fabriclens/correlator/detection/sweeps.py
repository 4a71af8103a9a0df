"""Of many small jobs that are alike, choose those that detection judges. Each costs a dozen queries."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fabriclens.correlator.diagnosis.failures import MIN_SILENCE_S
from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.thresholds import STOPPED_AFTER_READINGS
from fabriclens.correlator.timegrid import Span, overlap
from fabriclens.formats.signatures.hardware import is_hardware_fault
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import has_many_small_jobs_alike
from fabriclens.store.queries.job_paces import JobPace, read_job_paces

BRIEF_S = 600  # On one host, a job is small if it has one GPU at most, or has ended within this time.
SAMPLED_TASKS, MAX_SUSPECTED_TASKS = 4, 24  # Of each sweep, so that a pass stays short however large it is.
MIN_SLOWNESS_FACTOR = 1.05  # Less is within what a healthy job does by itself.


def blind_spots_of_sweeps(engine: Engine, cluster: str, span: Span) -> list[str]:
    if not has_many_small_jobs_alike(engine, cluster, span, BRIEF_S, 2 * SAMPLED_TASKS):
        return []
    return [
        "Of a job array or a sweep, only the tasks that stand out and a few others are judged, so some "
        "victims may be missing. `fabriclens why` judges any task."
    ]


def worth_judging(snapshot: ClusterSnapshot, span: Span) -> Iterator[Run]:
    """Every run of this time; but of a sweep, only the tasks that stand out and a few others."""
    runs = [run for run in snapshot.runs if overlap((run.start, run.end), span)]
    if len(runs) <= 2 * SAMPLED_TASKS:
        yield from runs
        return
    hosts, gpus = defaultdict(set), defaultdict(set)
    for placement in snapshot.placements:
        hosts[placement.job].update(placement.hosts)
        gpus[placement.job].update(placement.gpus)
    alike = defaultdict(list)
    for run in runs:
        is_small = (len(gpus[run.job]) or run.gpus or 0) <= 1 or run.end - run.start <= BRIEF_S
        if len(hosts[run.job]) == 1 and is_small:
            alike[run.user, re.sub(r"[\d.]+", "", run.name or "")].append(run)
        else:
            yield run
    paces = None
    for tasks in alike.values():
        if len(tasks) <= 2 * SAMPLED_TASKS:
            yield from tasks
            continue
        if paces is None:
            around = (max(0, span[0] - BRIEF_S), span[1] + BRIEF_S)
            paces = read_job_paces(snapshot.engine, snapshot.name, *around)
        yield from _chosen(snapshot, tasks, {task.job: min(hosts[task.job]) for task in tasks}, paces)


def _chosen(
    snapshot: ClusterSnapshot, tasks: Sequence[Run], host_of: Mapping[str, str], paces: Mapping[str, JobPace]
) -> list[Run]:
    usual_s = statistics.median([paces[task.job].quick_s for task in tasks if task.job in paces] or [0])
    latest = max((pace.last for pace in paces.values()), default=0)
    faults = defaultdict(list)
    for event in filter(is_hardware_fault, snapshot.events):
        faults[event.device].append(event.ts)

    def suspicion(task: Run) -> float:
        """How many times slower than it should be."""
        if any(task.start <= time <= task.end + CLOCK_SKEW_S for time in faults[host_of[task.job]]):
            return math.inf
        if not (pace := paces.get(task.job)):
            return 0
        quick_s, silent_s = min(pace.quick_s, usual_s), min(task.end, latest) - pace.last
        # A log of every Nth iteration is silent in between.
        between_s = (pace.last - pace.first) / max(1, pace.count - 1)
        stopped = (task.failed or math.isinf(task.end)) and silent_s > max(
            MIN_SILENCE_S, STOPPED_AFTER_READINGS * between_s
        )
        return (silent_s if stopped else pace.mean_s) / quick_s

    suspicions = {task: suspicion(task) for task in tasks}
    by_host = defaultdict(list)
    for task in sorted(tasks, key=lambda task: -suspicions[task]):
        by_host[host_of[task.job]].append(task)
    # Each host's worst come first, so that one bad host hides no other.
    ranked = [task for turn in itertools.zip_longest(*by_host.values()) for task in turn if task]
    suspected = [task for task in ranked if suspicions[task] >= MIN_SLOWNESS_FACTOR]
    others = [task for task in ranked if suspicions[task] < MIN_SLOWNESS_FACTOR]
    return suspected[:MAX_SUSPECTED_TASKS] + others[:SAMPLED_TASKS]
