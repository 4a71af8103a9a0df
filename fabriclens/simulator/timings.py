"""What a scene's jobs report from inside: iterations, and sampled per-rank timings."""

from collections.abc import Iterator

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.simulator.polls import Columns, Polls
from fabriclens.simulator.scene import Scene

EVERY_NTH = 3


def sample(scene: Scene, polls: Polls) -> Iterator[tuple[str, Columns]]:
    for number, (job, timeline) in enumerate(zip(scene.jobs, scene.timelines, strict=True)):
        if job.visibility == "outside" or not timeline.iterations:
            continue
        step, count, start, end, regime = (
            np.array(column) for column in zip(*timeline.iterations, strict=True)
        )
        offsets = np.repeat(
            [polls.offset[scene.fabric.hosts[host]] for host in job.hosts], scene.fabric.design.gpus
        )
        every = scene.logs_every(job)
        kept = polls.arrives(len(end)) & (count % every == 0)
        columns = {"ts": end + offsets[0], "step": step, "iteration": count, "duration_s": end - start}
        if every > 1:
            columns["duration_s"] = _trailing_mean(end - start, count, every)
        yield "iterations", {"job": job.id} | {name: values[kept] for name, values in columns.items()}
        picked = np.flatnonzero(kept & (count % (every if every > 1 else EVERY_NTH) == 0))
        if job.visibility == "iterations" or not len(picked):
            continue
        regimes = [scene.regimes[index] for index in regime[picked]]
        compute = np.array([r.compute_s[number] for r in regimes]).clip(max=1e6)
        compute[np.arange(len(picked)), polls.chance.integers(len(offsets), size=len(picked))] *= [
            r.roving[number] for r in regimes
        ]
        compute *= polls.chance.normal(1, scene.jitter, compute.shape)
        if job.noise:
            compute *= (np.array(timeline.computed_s)[picked] / compute.max(axis=1))[:, None]
        ranks = len(offsets)
        per_rank = {
            "ts": (end[picked, None] + offsets).ravel(),
            "job": job.id,
            "step": step[picked].repeat(ranks),
            "rank": np.tile(np.arange(ranks), len(picked)),
        }
        if job.visibility == "compute":
            timing = {"duration_s": (end - start)[picked].repeat(ranks), "compute_s": compute.ravel()}
            yield "iterations", per_rank | timing | {"iteration": count[picked].repeat(ranks)}
        else:
            transfer = np.minimum([r.transfer_s[number] for r in regimes], (end - start)[picked])
            waits = compute.max(axis=1, keepdims=True) - compute + transfer[:, None]
            naming = {"communicator": "world", "op": "AllReduce", "sequence": count[picked].repeat(ranks)}
            yield "collectives", per_rank | naming | {"duration_s": waits.ravel()}


def _trailing_mean(seconds: Floats, count: Floats, every: int) -> Floats:
    """Of the iterations since the last line of the log, or since the step began."""
    last = np.arange(1, len(seconds) + 1)
    covered = np.minimum(np.minimum(count + 1, last), every).astype(int)
    totals = np.concatenate([[0], seconds.cumsum()])
    return np.asarray((totals[last] - totals[last - covered]) / covered, np.float64)
