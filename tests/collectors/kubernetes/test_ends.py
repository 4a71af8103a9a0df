"""How a job ends when its pods are deleted, its node dies, or its launcher exits."""

from dataclasses import replace

import pytest

from fabriclens.collectors.kubernetes.jobs import Jobs
from fabriclens.model.questions.queries import WhyQuery
from fabriclens.simulator.records import emit
from tests.collectors.kubernetes.pods import deleted, disrupted, indexed, kubeflow, silent
from tests.collectors.kubernetes.test_jobs import (
    OWNERS,
    hosts_by_rank,
    jobset,
    mpi_with_working_launcher,
    spans,
    told,
)
from tests.correlator.scenes import VICTIM, scene
from tests.support import T0, store

DAY = 86_400
_, *WORKERS = OWNERS["MPIJob"]


def outcome(records):
    [(_, _, end, state)] = spans(records, "jobs")
    return end, state


def launcher(**options):
    return kubeflow("launcher", None, "Job/llama-launcher", gpus=0, **{"start": 5} | options)


@pytest.mark.parametrize("at", [100, 110])
@pytest.mark.parametrize(("code", "state"), [(1, "FAILED"), (0, "COMPLETED")])
def test_deleting_a_pod_that_has_ended_changes_nothing(code, state, at):
    gone = deleted(indexed(0, end=100, code=code), at, 0)
    assert outcome(told(Jobs(600), [], [(gone, at)])) == (100, state)


def test_evicting_a_pod_that_has_ended_changes_nothing():
    gone = disrupted(indexed(0, end=100, code=1), 110, "EvictionByEvictionAPI", 0)
    assert outcome(told(Jobs(600), [], [(gone, 110)])) == (100, "FAILED")


def test_a_cancelled_pod_stays_so_when_its_grace_is_cut(tmp_path):
    stopped = indexed(0, end=102, code=143)
    told(Jobs(600, tmp_path / "runs"), [deleted(stopped, 100)], at=103)
    assert outcome(told(Jobs(600, tmp_path / "runs"), [], [(deleted(stopped, 104, 0), 104)])) == (
        102,
        "CANCELLED",
    )


@pytest.mark.parametrize(
    ("reason", "at", "state"),
    [
        ("PreemptionByScheduler", 90, "PREEMPTED"),
        ("TerminationByKubelet", 101, "PREEMPTED"),
        ("DeletionByTaintManager", 90, "NODE_FAIL"),
        ("DeletionByPodGC", 90, "NODE_FAIL"),
    ],
)
def test_a_disruption_is_told_by_its_reason(reason, at, state):
    assert outcome(told(Jobs(600), [disrupted(indexed(0, end=100, code=255), at, reason)])) == (100, state)


@pytest.mark.parametrize(
    "lost",
    [disrupted(silent(indexed(1), 150), 450, "DeletionByTaintManager"), silent(indexed(1), 150)],
    ids=["evicted", "tolerating"],
)
def test_a_job_with_a_pod_on_a_dead_node_ends_once(lost):
    jobs, pods = Jobs(600), [indexed(0, end=105, code=1), lost]
    assert outcome(told(jobs, pods, at=460)) == (None, "RUNNING")
    records = told(jobs, pods, at=800)
    assert (outcome(records), spans(records, "steps")) == ((150, "NODE_FAIL"), [("0", 0, 150, "NODE_FAIL")])
    assert None not in [row["end"] for row in records["placements"]]
    assert told(jobs, [lost], [(pods[0], 900)], at=900)["jobs"] == told(jobs, [lost], at=DAY)["jobs"] == []
    # The node is back, and tells of its container.
    assert told(jobs, [indexed(1, end=DAY, code=255)], at=DAY + 9)["jobs"] == []


def test_a_silent_kubelet_alone_ends_no_job():
    assert outcome(told(Jobs(600), [indexed(0), silent(indexed(1), 150)], at=DAY)) == (None, "RUNNING")


def test_a_container_that_cannot_be_killed_ends_at_its_deadline():
    jobs, stuck = Jobs(0), [deleted(indexed(0), 100)]
    assert [outcome(told(jobs, stuck, at=at)) for at in (140, 300)] == [(None, "RUNNING"), (130, "CANCELLED")]


def test_a_pod_whose_node_is_deleted_has_failed_with_it():
    orphan = disrupted(indexed(0), 200, "DeletionByPodGC", 0)
    orphan["status"]["phase"] = "Failed"
    assert outcome(told(Jobs(600), [], [(orphan, 200)])) == (200, "NODE_FAIL")


def test_the_step_that_lost_a_node_says_so_when_the_pod_is_replaced():
    lost = disrupted(silent(indexed(0), 150), 450, "DeletionByTaintManager")
    records = told(Jobs(600), [lost, indexed(0, suffix="b", start=455, node="n9")], at=460)
    assert spans(records, "steps") == [("0", 0, 150, "NODE_FAIL"), ("1", 455, None, "RUNNING")]


def test_a_launcher_with_gpus_decides_too():
    assert outcome(told(Jobs(600), mpi_with_working_launcher(end=200), at=201)) == (200, "COMPLETED")
    trainer = [jobset("launcher", 0, 0, start=5, end=200), deleted(jobset("node", 0, 0, node="n2"), 201)]
    records = told(Jobs(600), trainer, at=202)
    assert (outcome(records), records["jobs"][0]["gpus"]) == ((200, "COMPLETED"), 4)
    assert ({row["host"] for row in records["placements"]}, hosts_by_rank(records)) == ({"n1", "n2"}, [])


def test_a_failed_launcher_ends_its_job_once_no_other_has_come():
    jobs, pods = Jobs(600), [launcher(end=200, code=1), *WORKERS]
    assert [outcome(told(jobs, pods, at=at)) for at in (300, 800)] == [(None, "RUNNING"), (200, "FAILED")]
    assert told(jobs, pods, at=DAY)["jobs"] == []
    again = told(jobs, [launcher(start=DAY + 5), *WORKERS], [(pods[0], DAY)], at=DAY + 9)
    assert spans(again, "jobs") == [("team-a/llama", DAY + 5, None, "RUNNING")]


def test_a_launcher_that_waits_to_be_tried_again_keeps_its_job_running():
    pending = launcher(start=210, node="") | {"status": {"phase": "Pending"}}
    assert outcome(told(Jobs(600), [launcher(end=200, code=1), pending, *WORKERS], at=DAY))[1] == "RUNNING"


def test_a_launcher_that_fails_with_a_workers_node_says_so():
    lost = disrupted(silent(WORKERS[1], 230), 530, "DeletionByTaintManager")
    assert outcome(told(Jobs(600), [launcher(end=200, code=1), WORKERS[0], lost])) == (200, "NODE_FAIL")


@pytest.mark.slow
def test_why_finds_the_xid_behind_a_crash_whose_pods_are_deleted(backend):
    base = scene(jobs=(replace(VICTIM, id="team-a/llama"),), duration_s=400)
    of_scheduler = ("jobs", "steps", "placements", "connections")
    backend.store_all(batch for batch in emit(base) if batch.kind.name not in of_scheduler)
    hosts = [base.fabric.hosts[host] for host in VICTIM.hosts]
    crashed = [indexed(i, node=host, start=20, end=399, code=1) for i, host in enumerate(hosts)]
    xid = {"ts": T0 + 398, "device": hosts[1], "kind": "xid", "component": "0", "code": "79"}
    store(
        backend, events=[xid], **told(Jobs(600), [], [(deleted(own, 410, 0), 410) for own in crashed], 1100)
    )
    verdict = backend.why("llama", WhyQuery())
    assert (verdict.status, [(it.cause, it.location.device) for it in verdict.findings]) == (
        "failed",
        [("gpu_fault", hosts[1])],
    )
