"""The node's readers, on a /proc and /sys built here."""

import json
import time

import pytest

from fabriclens.collectors.base import AbsentError
from fabriclens.collectors.deltas import Deltas
from fabriclens.collectors.node.network.lldp import parse_neighbours
from fabriclens.collectors.node.placements import Placements
from fabriclens.collectors.node.pressure import Pressure
from fabriclens.collectors.node.storage import Storage
from tests.support import shared

V2 = "0::/system.slice/slurmstepd.scope/job_7/step_{}/user/task_0"


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        ("6:freezer:/slurm/uid_1000/job_7/step_2\n0::/", ("7", "2")),
        ("6:freezer:/slurm_n1/uid_0/job_7/step_batch/task_0", ("7", "batch")),
        ("6:freezer:/slurm_n2/uid_0/job_7/step_2", None),
        ("0::/kubepods/pod1" + V2.format(3)[3:], ("7", "3")),
        ("0::/system.slice/n2_slurmstepd.scope/job_7/step_0/user/task_0", None),
        ("0::/system.slice/slurmstepd.scope/sDXHK9Q5PW3N00/step_0/user/task_1", ("55", "0")),
        ("0::/user.slice/job_7/step_1", None),
    ],
)
def test_a_process_belongs_to_the_job_of_its_cgroup(node, cgroup, expected):
    node.process(10, cgroup, name="odd) (name", SLURM_JOB_ID=55)
    assert [(found.job, found.step) for found in node.processes.scan()] == ([expected] if expected else [])


def test_a_process_that_joins_a_step_late_is_found_within_its_age_or_two_minutes(node, monkeypatch):
    def found_at(now):
        monkeypatch.setattr(time, "monotonic", lambda: now)
        return sorted(process.pid for process in node.processes.scan())

    for pid in (10, 11):
        node.process(pid, "0::/user.slice")
    assert found_at(0) == []
    node.process(10)
    assert found_at(5) == found_at(10_000) == [10]
    node.process(11)
    assert found_at(10_120) == [10, 11]


def test_torchruns_ranks_win_over_slurms_and_secrets_stay_out(node):
    node.process(10, V2.format(0), SLURM_PROCID=5)
    node.process(11, V2.format(0), SLURM_PROCID=5, RANK=0, NCCL_ALGO="Tree", NCCL_API_KEY="x", HF_TOKEN="y")
    node.process(12, V2.format(0), SLURM_PROCID=5, RANK=1)
    node.process(13, V2.format("batch"), SLURM_PROCID=0)
    node.process(14, V2.format(1), name="slurmstepd")
    records = Placements(node.config, node.processes).read(0).records
    assert {(row["step"], row["rank"]) for row in records["placements"]} == {
        ("0", 0),
        ("0", 1),
        ("batch", None),
    }
    assert [(row["name"], row["value"]) for row in records["settings"]] == [("NCCL_ALGO", "Tree")]


def pressure_after(node, files):
    """`files` gives each file's text for a time in seconds."""
    pressure = Pressure(node.config, node.processes, Deltas(iter([0, 10]).__next__))
    for seconds in (0, 10):
        for path, text in files.items():
            node.write(path, text(seconds))
        rows = pressure.read(seconds).records["host_samples"]
    return {row["job"]: (row.get("cpu_pressure"), row.get("io_pressure")) for row in rows}


def stalled(share):
    return lambda seconds: (
        f"some avg10=0.00 avg60=0.00 avg300=0.00 total={round(share * seconds * 1e6)}\nfull total=0\n"
    )


def test_a_jobs_own_pressure_comes_from_its_cgroup(node):
    node.process(10, V2.format(0))
    job = "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7"
    files = {f"{job}/cpu.pressure": stalled(0.6), f"{job}/io.pressure": stalled(0.2)}
    files |= {"proc/pressure/cpu": stalled(0.1), "proc/pressure/io": stalled(0)}
    assert pressure_after(node, files) == {"7": (0.6, 0.2), None: (0.1, 0)}


def test_under_cgroup_v1_the_quota_or_the_run_queue_tells_and_the_rest_is_unknown(node):
    node.process(10, "6:freezer:/slurm/uid_0/job_7/step_0\n1:cpu,cpuacct:/limited/task")
    node.process(11, "6:freezer:/slurm/uid_0/job_8/step_0\n1:cpu,cpuacct:/")
    files = {
        "sys/fs/cgroup/cpu/limited/cpu.stat": lambda seconds: (
            f"nr_periods 1\nthrottled_time {seconds * 700_000_000}\n"
        ),
        "proc/11/schedstat": lambda seconds: f"1 {seconds * 300_000_000} 1",
    }
    assert pressure_after(node, files) == {"7": (0.7, None), "8": (0.3, None)}


def test_without_pressure_files_the_hosts_waits_are_estimated(node):
    files = {
        "proc/schedstat": lambda s: (
            f"version 15\ncpu0 0 0 0 0 0 0 9 {s * 400_000_000} 9\ncpu1 0 0 0 0 0 0 9 0 9\n"
        ),
        "proc/stat": lambda s: f"cpu  1 1 1 1 999999 0\ncpu0 1 1 1 1 {s * 60} 0\ncpu1 1 1 1 1 0 0\n",
    }
    assert pressure_after(node, files) == {None: (0.2, 0.3)}
    assert "psi=1" in Pressure(node.config, node.processes).read(0).limits[0]


def test_a_sluid_gets_its_job_from_slurms_daemon_and_a_sampler_is_no_part_of_the_job(node):
    node.write("proc/5/cmdline", "slurmstepd: [91.0]\0")
    node.process(10, "0::/system.slice/slurmstepd.scope/sDXHK9Q5PW3N00/step_0/user/task_1", parent=5)
    node.process(11, "0::/system.slice/slurmstepd.scope/sDXHK9Q5PW3N00/step_0/user/task_1", parent=10)
    node.process(12, step=1, FABRICLENS_SAMPLER=1)
    assert [found.job for found in node.processes.scan()] == ["91", "91"]


def test_the_slowest_network_file_system_speaks_for_the_host(node):
    storage = Storage(node.config, Deltas(iter([0, 10, 20]).__next__))
    with pytest.raises(AbsentError):
        storage.read(0)
    node.write("proc/self/mounts", "10.0.0.1@o2ib:/s /scratch lustre rw 0 0\n")

    def after(reads, read_ms, lustre_us):
        nfs = (
            "device srv:/home mounted on /home with fstype nfs4 "
            "statvers=1.1\n\tage:\t5\n\n\tper-op statistics\n\t  READ: "
            f"{reads} {reads} 0 1 1 0 0 {read_ms} 0\n"
        )
        node.write(
            "proc/self/mountstats",
            f"{nfs}\t WRITE: 9 9 0 1 1 0 0 {read_ms * 99} 0\n\ndevice proc mounted "
            "on /proc with fstype proc\n",
        )
        node.write(
            "sys/kernel/debug/lustre/llite/s-ff/stats",
            f"read_bytes 5 samples [bytes] 1 9 99999999\nread {reads} samples [usecs] 1 9 {lustre_us} 5\n",
        )
        return [
            (row["storage_requests"], row["storage_latency_s"])
            for row in storage.read(0).records["host_samples"]
        ]

    assert [after(0, 0, 0), after(100, 5000, 1000), after(200, 5001, 20_001_000)] == [
        [],
        [(0.5, 0.05)],
        [(2, 0.2)],
    ]


def neighbour(port, name, kind, identifier, description):
    far = {"id": [{"type": kind, "value": identifier}], "descr": [{"value": description}]}
    return {"name": port, "chassis": [{"name": [{"value": name}]} if name else {}], "port": [far]}


def test_lldp_neighbours_become_cables():
    heard = [
        neighbour("eth0", "leaf1.example.org", "ifname", "swp1", "to n1"),
        neighbour("eth1", "leaf2", "mac", "00:11:22:33:44:55", "swp2"),
        neighbour("eth2", "leaf3", "local", "535", "ge-0/0/15"),
        neighbour("eth3", None, "ifname", "swp1", ""),
        *(neighbour("mgmt", name, "ifname", "mgmt", "") for name in ("n2", "n3")),
    ]
    links = parse_neighbours("n1", json.dumps({"lldp": [{"interface": heard}]}))
    assert [tuple(link.values())[1:4] for link in links] == [
        ("eth0", "leaf1.example.org", "swp1"),
        ("eth1", "leaf2", "swp2"),
        ("eth2", "leaf3", "ge-0/0/15"),
    ]
    assert parse_neighbours("n1", '{"lldp": [{}]}') == []


def test_lldp_of_real_switches():
    files = sorted(shared("samples/topology/lldp-cumulus").glob("*.json"))
    links = {
        tuple(link.values())[:4] for file in files for link in parse_neighbours(file.stem, file.read_text())
    }
    assert len(links) == 42
    assert ("leaf01", "swp2", "spine02", "swp1") in links
