"""The agent's side, on a /proc built here and a stand-in for the kubelet's socket."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from fabriclens.collectors.base import AbsentError
from fabriclens.collectors.node.cgroups import in_pod
from fabriclens.collectors.node.logs.collector import Logs
from fabriclens.collectors.node.placements import Placements
from fabriclens.collectors.node.pods import Pods
from fabriclens.collectors.node.pressure import Pressure
from fabriclens.model.answers.containers import Container
from fabriclens.model.errors import UnavailableError
from tests.collectors.conftest import Node
from tests.formats.nccl_lines import job

UID, ID, GPU = "0f8fad5b-d9cb-469f-a165-70867728950e", "ab" * 32, "GPU-11111111-2222-3333-4444-555555555555"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
CGROUP = f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{ID}.scope"
WORKER = Container(
    container=ID,
    namespace="team-a",
    pod="llama-1",
    name="main",
    job="team-a/llama",
    step="2",
    rank=2,
    ranks=2,
)


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        node.config = node.config.model_copy(
            update={"pod_resources": Path(short, "k"), "pod_logs": tmp_path / "pods"}
        )
        yield node


def field(number, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


@pytest.fixture
def kubelet(node):
    def listed(name, resource, *devices):
        held = field(2, field(1, resource), *(field(2, device) for device in devices))
        return field(1, field(1, name), field(2, "team-a"), field(3, field(1, "main"), held))

    def claimed(name, driver, device):
        claim = field(5, field(2, "gpus"), field(4, field(2, driver), field(3, "n1"), field(4, device)))
        return field(1, field(1, name), field(2, "team-a"), field(3, field(1, "main"), claim))

    reply = listed("llama-1", "nvidia.com/gpu", GPU, "nvidia3") + listed("other", "nvidia.com/gpu", "nvidia5")
    reply += listed("gke", "nvidia.com/gpu", "nvidia3/gi1/vgpu0", "MIG-" + GPU[4:])
    reply += listed("amd", "amd.com/gpu", "0000:19:00.0", "amdgpu_xcp_30")
    reply += listed("nic", "rdma/hca", "0000:1a:00.0")
    reply += claimed("nvidia-claim", "gpu.nvidia.com", "gpu-3") + claimed(
        "amd-claim", "gpu.amd.com", "gpu-1-136"
    )
    server = grpc.server(ThreadPoolExecutor(1))
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: reply)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)])
    server.add_insecure_port(f"unix:{node.config.pod_resources}")
    server.start()
    yield
    server.stop(0).wait()


def learn(node, *containers):
    return Pods(node.config, node.processes, lambda: list(containers)).read(0)


def ranks(node):
    rows = Placements(node.config, node.processes).read(0).records["placements"]
    return sorted((row["job"], row["step"], row["rank"]) for row in rows)


@pytest.mark.parametrize(
    "cgroup",
    [
        CGROUP,
        f"0::/../../{SLICE}/crio-{ID}.scope/container",
        f"4:cpu,cpuacct:/kubepods/burstable/pod{UID}/{ID}",
        f"0::/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}",
    ],
)
def test_each_runtimes_cgroup_names_the_pod(cgroup):
    assert (in_pod(cgroup).uid, in_pod(cgroup).container) == (UID, ID)


def test_a_node_without_pods_never_asks_the_server(node):
    node.process(10)
    with pytest.raises(AbsentError):
        Pods(node.config, node.processes, pytest.fail).read(0)


def test_processes_give_the_ranks_and_the_kubelet_the_gpus(node, kubelet):
    # The operator gives the launcher its pod's number as RANK.
    node.process(10, CGROUP, RANK=1)
    for local in (0, 1):
        node.process(11 + local, CGROUP, parent=10, RANK=2 + local, LOCAL_RANK=local)
    node.process(20, CGROUP.replace(ID, "cd" * 32), RANK=7, LOCAL_RANK=0)
    assert [row["gpu"] for row in learn(node, WORKER).records["placements"]] == [GPU, "3"]
    assert ranks(node) == [("team-a/llama", "2", 2), ("team-a/llama", "2", 3)]


@pytest.mark.parametrize(
    ("pod", "gpus"),
    [
        ("gke", ["0000:9b:00"]),
        ("nvidia-claim", ["0000:9b:00"]),
        ("amd", ["0000:19:00"]),
        ("amd-claim", ["0000:3a:00"]),
        ("nic", []),
    ],
)
def test_each_plugins_device_becomes_its_gpus_address(node, kubelet, pod, gpus):
    node.process(10, CGROUP)
    for address, minor in (("0000:1b:00.0", 31), ("0000:9b:00.0", 3)):
        node.write(f"proc/driver/nvidia/gpus/{address}/information", f"IRQ: 3\nDevice Minor: \t {minor}\n")
    node.link("sys/class/drm/renderD136/device", "../../../devices/pci0000:37/0000:3a:00.0")
    reading = learn(node, WORKER.model_copy(update={"pod": pod, "ranks": None}))
    assert [row["gpu"] for row in reading.records["placements"]] == gpus


def test_a_silent_kubelet_or_server_is_a_limit_and_ends_nothing(node):
    def away():
        raise UnavailableError("no answer")

    node.process(10, CGROUP)
    assert "The kubelet gives no answer" in learn(node, WORKER.model_copy(update={"ranks": 1})).limits[0]
    reading = Pods(node.config, node.processes, away).read(0)
    assert ("not matched to their jobs" in reading.limits[0], reading.complete) == (True, frozenset())
    assert ranks(node) == [("team-a/llama", "2", 2)]


def test_a_launchers_node_is_no_part_of_the_job(node):
    node.process(10, CGROUP)
    assert learn(node, WORKER.model_copy(update={"rank": None, "ranks": 0})).limits == ranks(node) == []


def test_slurm_in_a_pod_is_on_this_machine(node):
    node.process(
        10, f"{CGROUP}/system.slice/worker-0_slurmstepd.scope/job_7/step_0/user/task_0", SLURM_PROCID=3
    )
    [row] = Placements(node.config, node.processes).read(0).records["placements"]
    assert (row["job"], row["host"], row["rank"]) == ("7", "n1", 3)


def test_what_a_pod_prints_gives_its_pace_and_nics_under_the_machines_name(node):
    node.write("sys/class/infiniband/mlx5_4/node_guid", "")
    lines = "".join(
        f"2026-05-28T20:30:00.1Z stdout F {line}\n" for line in job().replace("n1:", "llama-1:").splitlines()
    )
    log = node.write(f"pods/team-a_llama-1_{UID}/main/1.log", lines)
    node.write(f"pods/team-a_llama-1_{UID}/main/0.log", "")
    node.process(9101, CGROUP, output="pipe:[5]", HOSTNAME="llama-1", RANK=1, LOCAL_RANK=0)
    learn(node, WORKER)
    with closing(Logs(node.config, node.processes)) as logs:
        placed = logs.read(time.time()).records["placements"]
        with log.open("a") as appended:
            appended.write("2026-05-28T20:30:02.5Z stderr F step 4 time 1.5s\n")
        [iteration] = logs.read(time.time()).records["iterations"]
    assert [(row["job"], row["host"], row["rank"], row["nic"]) for row in placed] == [
        ("team-a/llama", "n1", 1, "mlx5_4")
    ]
    assert (iteration["step"], iteration["iteration"], iteration["duration_s"]) == ("2", 4, 1.5)


@pytest.mark.parametrize("cgroup", [CGROUP, f"0::/../../{SLICE}/cri-containerd-{ID}.scope"])
def test_a_pods_cpu_pressure_is_its_jobs(node, cgroup):
    node.process(10, cgroup)
    learn(node, WORKER)
    pressure = Pressure(node.config, node.processes)
    for total in (0, 10**12):
        folder = f"sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/{SLICE}"
        node.write(f"{folder}/cpu.pressure", f"some avg10=0.00 avg60=0.00 avg300=0.00 total={total}\n")
        rows = pressure.read(time.time()).records.get("host_samples", [])
    assert [row["cpu_pressure"] for row in rows if row.get("job") == "team-a/llama"] == [1]
