"""The whole path on real input. The product learns of each fault only through its collectors."""

import os
import random
import re

import pytest

from fabriclens.model.verdict import NETWORK_CAUSES
from tests.lab import control, faults, machines, network, slurm
from tests.lab.machines import NODES, run_on, wait_for

pytestmark = pytest.mark.lab

SEED = int(os.environ.get("FABRICLENS_LAB_SEED") or random.randrange(10**6))
PAIRS = (("n1", "n3"), ("n2", "n4"))


@pytest.fixture(scope="module", autouse=True)
def lab():
    control.up()
    try:
        yield
    finally:
        control.down()
    assert not machines.FOLDER.exists()
    assert machines.namespaces() == machines.cgroups() == []


@pytest.fixture
def chance(request, capsys):
    with capsys.disabled():
        print(f" [FABRICLENS_LAB_SEED={SEED}]", end="")
    yield random.Random(f"{SEED} {request.node.name}")
    print(control.log_tails())
    slurm.cancel_all()


def started(nodes, name):
    job = slurm.train(nodes, name)
    slurm.wait_for_steps(job, 110)
    return job


def why(*arguments, env=None):
    verdict = control.ask("why", *arguments, env=env)
    print(verdict)
    return verdict


def place(finding):
    return finding["location"]["device"], finding["location"]["port"]


def test_a_job_that_fills_its_own_uplink_is_healthy(chance):
    nodes = chance.choice(PAIRS)
    job = started(nodes, "alone")
    slurm.wait_for_steps(job, 60)

    verdict = why()

    assert (verdict["job"], verdict["status"], verdict["findings"]) == (job, "healthy", [])
    fullest = re.search(r"fullest link, .*(?:up\d|spine).*, ran at (\d+)%", " ".join(verdict["ruled_out"]))
    assert int(fullest[1]) >= 70
    links = control.ask("path", job)["links"]
    assert {link["basis"] for link in links} == {"routed"}
    assert {link["device"] for link in links} == {*nodes, "leaf1", "leaf2", network.SPINE_TO[nodes[0]]}


def test_a_shared_uplink_and_the_other_job_are_named(chance):
    ours, theirs = chance.sample(PAIRS, 2)
    leaf, uplink = chance.choice(("leaf1", "leaf2")), chance.choice(("up1", "up2"))
    faults.collide(f"{leaf}:{uplink}")
    try:
        job = started(ours, "victim")
        other = slurm.train(theirs, "neighbour")
        slurm.wait_for_steps(other, 90)
        first = why("victim")["findings"][0]
    finally:
        faults.collide(f"{leaf}:{uplink}", clear=True)

    assert (first["cause"], place(first), first["aggressors"]) == ("congestion", (leaf, uplink), [other])
    hit = [e for e in control.ask("impact", "--job", job)["episodes"] if e["cause"] == "congestion"]
    assert any(place(e) == (leaf, uplink) and job in [v["job"] for v in e["victims"]] for e in hit)


def test_a_lossy_link_is_named(chance):
    nodes = chance.choice(PAIRS)
    node = chance.choice(nodes)
    cable = network.cable_between(network.LEAF_OF[node], chance.choice((node, network.SPINE_TO[node])))
    job = started(nodes, "lossy")
    faults.loss(":".join(cable.ends[0]))
    try:
        slurm.wait_for_steps(job, 70)
        first = why(f"{job}.0")["findings"][0]
    finally:
        faults.loss(":".join(cable.ends[0]), clear=True)

    assert first["cause"] == "link_errors"
    assert place(first) in cable.ends


def test_a_starved_node_is_named_and_not_the_network(chance):
    node = chance.choice(NODES)
    job = started(NODES, "starved")
    faults.cpu(node, 7)
    try:
        slurm.wait_for_steps(job, 45)
        findings = why(env={"SLURM_JOB_ID": job})["findings"]
    finally:
        faults.cpu(node, clear=True)

    assert (findings[0]["cause"], place(findings[0])) == ("cpu_contention", (node, None))
    assert findings[0]["ranks"] == [NODES.index(node)]
    assert not {finding["cause"] for finding in findings} & NETWORK_CAUSES


def test_array_tasks_shorter_than_a_poll_arrive_with_their_names_and_steps(chance):
    name = "a|b,c\n<d>"
    array = slurm.submit("--array=3-4", f"--job-name={name}", script="srun sleep 0.2; srun sleep 0.2")

    def ended():
        tasks = {run["alias"]: run for run in control.ask("jobs")["jobs"] if run["state"] == "COMPLETED"}
        return tasks if tasks.keys() >= {f"{array}_3", f"{array}_4"} else None

    task = wait_for(ended, "the tasks' report")[f"{array}_3"]

    assert (task["name"], task["hosts"], task["user"]) == (name, 1, "root")
    assert wait_for(lambda: why(f"{array}_3.1"), "the step's report")["job"] == task["job"]
    assert run_on("ctl", "sacct", "-nXj", f"{array}_3", "-o", "JobIDRaw").strip() == task["job"]
