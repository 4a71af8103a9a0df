"""Ranks under nested launchers, and the queue pairs that their threads make."""

import os
import threading
from pathlib import Path

import pytest

from fabriclens.collectors.node.network.queue_pairs import QueuePairs
from fabriclens.collectors.node.placements import Placements
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.collectors.node.ranks import is_launcher
from fabriclens.correlator.jobs.placement import lay_out
from fabriclens.correlator.jobs.runs import Run
from fabriclens.formats.rdma import nldev
from tests.collectors.test_rdma import attribute, port, ticking

TORCHRUN = "/usr/bin/python3 /usr/local/bin/torchrun --nnodes=4 train.py"


def task(number, *, hook=True):
    """What srun gives one task on each of four nodes, and what enroot's PyTorch hook adds."""
    own = {"SLURM_PROCID": number, "SLURM_NTASKS": 4}
    return own | ({"RANK": number, "LOCAL_RANK": 0, "WORLD_SIZE": 4} if hook else {})


def ranks(node):
    return {process.pid: process.rank for process in node.processes.scan()}


WORKERS = {
    "torchrun": lambda rank: {"RANK": rank, "WORLD_SIZE": 8, "TORCHELASTIC_RUN_ID": "none"},
    "deepspeed": lambda rank: {"RANK": rank, "WORLD_SIZE": 8, "CROSS_RANK": rank // 2},
    "a script's loop": lambda rank: {"RANK": rank, "WORLD_SIZE": 8},
    "Open MPI": lambda rank: {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 8},
    "MPICH": lambda rank: {"PMI_RANK": rank, "PMI_SIZE": 8},
}


@pytest.mark.parametrize("hook", [True, False])
@pytest.mark.parametrize("number", [0, 1, 3])
@pytest.mark.parametrize("launcher", WORKERS)
def test_the_innermost_launcher_numbers_the_ranks(node, launcher, number, hook):
    outer, first = task(number, hook=hook), 2 * number
    node.process(10, name="bash", **outer)
    node.process(11, parent=10, name="tee", **outer)
    node.process(12, parent=10, **outer)
    for local in (0, 1):
        inner = outer | WORKERS[launcher](first + local)
        node.process(20 + local, parent=12, **inner)
        node.process(30 + local, parent=20 + local, name="pt_data_worker", **inner)

    assert ranks(node) == {10: None, 11: None, 12: None, 20: first, 21: first + 1, 30: first, 31: first + 1}
    assert {process.world_size for process in node.processes.scan()} == {None, 8}
    placed = Placements(node.config, node.processes).read(0).records["placements"]
    assert sorted(row["rank"] for row in placed) == [first, first + 1]


def test_a_launcher_holds_no_rank_before_its_workers_start(node):
    node.process(10, name="bash", **task(3))
    node.process(11, parent=10, command=TORCHRUN, **task(3))
    assert Placements(node.config, node.processes).read(0).records["placements"] == [
        {"job": "7", "step": "0", "rank": None, "host": "n1"}
    ]
    # One worker to a node, whose variables are those of its launcher.
    node.process(12, parent=11, TORCHELASTIC_RUN_ID="none", **task(3))
    assert ranks(node) == {10: None, 11: None, 12: 3}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (TORCHRUN, True),
        ("python3.11 -u -m torch.distributed.run train.py", True),
        ("python -u -m deepspeed.launcher.launch --node_rank=1 train.py", True),
        ("/opt/bin/python /opt/bin/accelerate launch train.py", True),
        ("mpirun -np 8 all_reduce_perf", True),
        ("python train.py --launcher torchrun", False),
        ("python /src/deepspeed/train.py --deepspeed", False),
        # A rank that imports mpi4py starts this as its child.
        ("orted --hnp --singleton-died-pipe 9", False),
    ],
)
def test_launchers_are_known_by_their_command(command, expected):
    assert is_launcher(command.replace(" ", "\0") + "\0") == expected


def test_a_ranks_helpers_do_not_make_it_a_launcher(node):
    node.process(10, **task(3, hook=False))
    # The script sets RANK for itself, which /proc shows only in its children.
    node.process(11, parent=10, **task(3))
    node.process(12, parent=10)
    node.process(13, parent=10, **task(3) | {"RANK": 0, "WORLD_SIZE": 1})
    assert ranks(node) == {10: 3, 11: 3, 12: 3, 13: 3}


def test_a_real_thread_is_not_listed_and_leads_to_its_process():
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    try:
        assert str(thread.native_id) not in {entry.name for entry in Path("/proc").iterdir()}
        assert JobProcesses(Path("/proc"), "n1", 0).pid_of_thread(thread.native_id) == os.getpid()
    finally:
        stop.set()


def test_a_proxy_threads_queue_pairs_and_counters_are_its_ranks_also_once_it_has_ended(node):
    maker, errors = [attribute(28, 531)], iter(range(0, 100, 4))

    def dump(command, _):
        pair = attribute(21, 77) + attribute(22, 78) + attribute(26, 2) + attribute(27, 3)
        if command == nldev.GET_QUEUE_PAIRS:
            return [{2: b"mlx5_0\0", 19: attribute(20, attribute(3, 1), pair, *maker)}]
        if command == nldev.GET_STATISTICS:
            counter = attribute(81, attribute(82, b"packet_seq_err\0"), attribute(83, next(errors), 0))
            bound = attribute(19, attribute(20, attribute(21, 77)))
            counted = attribute(78, attribute(3, 1), attribute(79, 4), *maker, bound, attribute(80, counter))
            return [{2: b"mlx5_0\0", 77: counted}]
        return [{1: b"\1\0\0\0"}] if command == nldev.GET_DEVICES else []

    port(node, "mlx5_0", "InfiniBand")
    node.process(500, RANK=3)
    node.write("proc/531/status", "Name:\tpython\nTgid:\t500\nPid:\t531\n")
    pairs = QueuePairs(node.config, node.processes, dump, ticking())
    pairs.read(0)
    for _ in range(2):
        reading = pairs.read(10)
        assert [(row["job"], row["rank"], row["pid"]) for row in reading.records["queue_pairs"]] == [
            ("7", 3, 500)
        ]
        assert [(row["rank"], row["nic"]) for row in reading.records["placements"]] == [(3, "mlx5_0")]
        assert [(row["pid"], row["retransmits"]) for row in reading.records["qp_samples"]] == [(500, 4)]
        assert reading.limits == []
        maker.clear()

    for namespace, remedy in (("pid:[4026531836]", "NCCL_DEBUG=INFO"), ("pid:[4026532999]", "hostPID: true")):
        node.link("proc/self/ns/pid", namespace)
        [limit] = QueuePairs(node.config, node.processes, dump).read(0).limits
        assert remedy in limit


def fact(host, rank, start, end, gpu=None, step="0"):
    return {"step": step, "host": host, "rank": rank, "gpu": gpu, "nic": None, "start": start, "end": end}


def hosts_of_ranks(placements):
    [step] = lay_out(Run("default", "7", 0, float("inf")), [], placements, [])
    return {rank: placed.host for rank, placed in step.by_rank.items()}


@pytest.mark.parametrize("gpus", [True, False])
@pytest.mark.parametrize(
    ("launchers", "workers"),
    [
        ((0, 600), (5, 595)),
        ((0, float("inf")), (5, float("inf"))),
        ((0, 600), (0, 600)),
        # A long wait for the other nodes, and a short life.
        ((0, 500), (500, 560)),
    ],
)
def test_a_launchers_stored_claim_moves_no_rank(launchers, workers, gpus):
    placements = [fact(f"n{r // 2}", r, *workers, gpu=str(r % 2) if gpus else None) for r in range(8)]
    placements += [fact(f"n{number}", number, *launchers) for number in range(4)]
    for order in (placements, placements[::-1]):
        assert hosts_of_ranks(order) == {rank: f"n{rank // 2}" for rank in range(8)}


def test_after_an_elastic_restart_a_rank_is_where_it_ran_longest():
    spans = (("n0", "n1", 0, 500), ("n1", "n0", 500, 560))
    placements = [fact(span[r // 2], r, *span[2:], gpu=str(r % 2)) for span in spans for r in range(4)]
    assert hosts_of_ranks(placements) == {0: "n0", 1: "n0", 2: "n1", 3: "n1"}


def test_mpiruns_ranks_in_the_batch_script_belong_to_the_step_of_its_daemons():
    elsewhere = [fact("n1", rank, 5, 600) for rank in (2, 3)]
    beside_it = [fact("n0", rank, 5, 600, step="batch") for rank in (0, 1)]
    assert hosts_of_ranks(elsewhere + beside_it) == {0: "n0", 1: "n0", 2: "n1", 3: "n1"}
    # A batch script that only exports RANK=0 is none of them.
    whole = [fact("n1", rank, 5, 600) for rank in (0, 1)]
    assert hosts_of_ranks([*whole, fact("n0", 0, 0, 700, step="batch")]) == {0: "n1", 1: "n1"}
