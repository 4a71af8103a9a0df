"""The node's readers, on a /proc and /sys built here."""

import json
import os

import pytest

from fabriclens.collectors.counters import Deltas
from fabriclens.collectors.node.lldp import parse_neighbours
from fabriclens.collectors.node.placements import Placements
from fabriclens.collectors.node.pressure import Pressure
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.collectors.node.progress import Progress
from fabriclens.collectors.node.step_times import StepTime, StepTimeParser
from fabriclens.config import AgentConfig
from tests.support import shared

V2 = "0::/system.slice/slurmstepd.scope/job_7/step_{}/user/task_0"


class Node:
    def __init__(self, root):
        self.config = AgentConfig(name="n1", proc=root / "proc", sys=root / "sys")
        self.processes = JobProcesses(self.config.proc, "n1", fresh_s=0)

    def write(self, path, text):
        file = self.config.proc.parent / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def process(self, pid, cgroup, name="python", output=None, **environment):
        self.write(f"proc/{pid}/cgroup", cgroup + "\n")
        self.write(f"proc/{pid}/stat", f"{pid} ({name}) S {'0 ' * 18}{pid} 0")
        self.write(f"proc/{pid}/environ", "".join(f"{key}={value}\0" for key, value in environment.items()))
        if output:
            (self.config.proc / f"{pid}/fd").mkdir()
            (self.config.proc / f"{pid}/fd/1").symlink_to(output)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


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


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step 12 loss 1.0037 time 0.1807s", (12, 0.1807)),
        ("\x1b[32m[rank0] Iter: 7/100 | data_time: 3 ms | step_time: 250 ms", (7, 0.25)),
        ("iter 40: loss 2.1, time 1520.5ms, mfu 31%", (40, 1.5205)),
        (" iteration      200/  5000 | elapsed time per iteration (ms): 2104.3 | lr: 1e-4", (200, 2.1043)),
        ("step 12 total time 300s", None),
        ("step 12 time 0s", None),
        ("saving checkpoint took 12s", None),
    ],
)
def test_step_times_in_common_wordings(line, expected):
    assert StepTimeParser().parse(line) == (expected and StepTime(expected[0], pytest.approx(expected[1])))


def test_a_pattern_from_the_config_comes_first():
    assert StepTimeParser([r"lap=(?P<seconds>\S+)"]).parse("step 1 time 9s lap=0.5") == StepTime(None, 0.5)


def test_a_log_is_followed_in_whole_lines_and_dated_back_from_its_last_write(node):
    log = node.write("job.out", "step 1 time 9s\n")
    node.process(10, V2.format("batch"), output=log)
    node.process(11, V2.format(0), output="/dev/null")
    progress = Progress(node.config, node.processes)

    def after(text, mode="a", written=1000):
        with log.open(mode) as file:
            file.write(text)
        os.utime(log, (written, written))
        return [
            (r["step"], r["iteration"], r["duration_s"], r["ts"])
            for r in progress.read(5000).records["iterations"]
        ]

    assert after("") == []
    assert after("step 2 time 1s\nstep 2 time 1.1s\nstep 3 time 2s\nstep 4 time 3") == [
        ("0", 2, 1, 998),
        ("0", 3, 2, 1000),
    ]
    assert after("00ms\n", written=1001) == [("0", 4, 0.3, 1001)]
    assert after("step 5 time 1s\n", mode="w", written=1002) == [("0", 5, 1, 1002)]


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
    assert [tuple(link.values())[1:] for link in links] == [
        ("eth0", "leaf1", "swp1"),
        ("eth1", "leaf2", "swp2"),
        ("eth2", "leaf3", "ge-0/0/15"),
    ]
    assert parse_neighbours("n1", '{"lldp": [{}]}') == []


def test_lldp_of_real_switches():
    files = sorted(shared("samples/topology/lldp-cumulus").glob("*.json"))
    links = {tuple(link.values()) for file in files for link in parse_neighbours(file.stem, file.read_text())}
    assert len(links) == 42
    assert ("leaf01", "swp2", "spine02", "swp1") in links
