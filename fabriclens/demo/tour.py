"""Load the demo's data through the ordinary import, and ask the ordinary questions."""

import time
from collections.abc import Iterator

from fabriclens.demo.scenes import LAB_CLUSTER, LAB_RECORDING, SIMULATED_CLUSTER, simulated_cluster
from fabriclens.model.answers.reports import Impact
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.questions.queries import ImpactQuery, JobsQuery, WhyQuery
from fabriclens.recordings.reading import checked_recording
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit


def tour(backend: LocalBackend) -> Iterator[tuple[str, str, Verdict | Impact]]:
    """(caption, the command that asks the same, the answer)"""
    with checked_recording([LAB_RECORDING]) as recording:
        backend.store_all(recording.batches())
    first = backend.jobs(JobsQuery(cluster=LAB_CLUSTER)).jobs[-1].job
    caption = "Recorded in the lab: real Slurm and PyTorch on four nodes and four Linux switches"
    yield caption, f"why {first}", backend.why(first, WhyQuery(cluster=LAB_CLUSTER))

    scene = simulated_cluster(round(time.time()))
    backend.store_all(emit(scene, SIMULATED_CLUSTER))
    gpus = scene.fabric.design.hosts * scene.fabric.design.gpus
    caption = f"Simulated: a {gpus}-GPU RoCE cluster with {len(scene.jobs)} jobs and sporadic faults"
    job = scene.jobs[0].id
    yield caption, f"why {job}", backend.why(job, WhyQuery(cluster=SIMULATED_CLUSTER))
    impact = backend.impact(ImpactQuery(cluster=SIMULATED_CLUSTER))
    yield "Simulated: which job was hit by what, and when", f"impact --cluster {SIMULATED_CLUSTER}", impact
