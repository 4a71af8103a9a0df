"""The time that each running job has lost so far."""

import math
import time
from collections import defaultdict

from fabriclens.correlator.detection.episodes import read_episodes
from fabriclens.correlator.jobs.runs import Run, list_runs
from fabriclens.store.engines.base import Engine


def running_losses(engine: Engine) -> dict[Run, dict[str, float]]:
    """Seconds by cause, from the episodes found so far. No entry does not mean that the job is healthy."""
    now = time.time()
    running = {(run.cluster, run.job): run for run in list_runs(engine, {}, now, now) if math.isinf(run.end)}
    losses: dict[Run, dict[str, float]] = {run: defaultdict(float) for run in running.values()}
    for cluster in {cluster for cluster, _ in running}:
        since = min(run.start for run in losses if run.cluster == cluster)
        for episode in read_episodes(engine, cluster, (since, now)):
            for victim in episode.victims:
                run = running.get((cluster, victim.job))
                if run and victim.lost_s is not None and episode.end.timestamp() > run.start:
                    losses[run][episode.cause] += victim.lost_s
    return losses
