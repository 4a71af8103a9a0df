"""The real torchrun, started as enroot's PyTorch hook starts it: with a RANK of its own."""

import csv
import gzip
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.lab import control, slurm
from tests.lab.machines import FOLDER, NODES, run_on, wait_for

pytestmark = pytest.mark.lab

# The lab's kernel has no RDMA. Only its answer is made up here; tests/soft_roce has the real one.
QUEUE_PAIRS = """
import json, struct, sys
from pathlib import Path
from fabriclens.collectors.node.network.queue_pairs import QueuePairs
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.rdma import nldev

def dump(command, _):
    pairs = (struct.pack("=HHHHIHHI", 20, 20, 8, 21, 9, 8, 28, int(thread)) for thread in sys.argv[2:])
    replies = [{2: f"mlx5_{number}".encode(), 19: pair} for number, pair in enumerate(pairs)]
    return {nldev.GET_DEVICES: [{1: bytes(4)}], nldev.GET_QUEUE_PAIRS: replies}.get(command, [])

config = AgentConfig(sys=Path(sys.argv[1]))
reading = QueuePairs(config, JobProcesses(config.proc, config.name, 0), dump).read(0)
print(json.dumps(reading.records["queue_pairs"]))
"""
AS_AGENT = (*control.AS_AGENT, *control.WITH_CAPABILITIES)


def stored_ranks(job):
    """Those that the agents list now."""
    control.ask("export", out := FOLDER / "ranks", "--job", job)
    with gzip.open(out / "placements.csv.gz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if (row["job"], row["step"]) == (job, "0")]
    shutil.rmtree(out)
    return {(int(row["rank"]), row["host"]) for row in rows if row["rank"] and not row["end"]}


@pytest.mark.usefixtures("chance")
def test_a_job_under_torchrun_gets_its_workers_ranks_hosts_and_nics():
    said = FOLDER / "logs/ranks.jsonl"
    hook = "RANK=$SLURM_PROCID LOCAL_RANK=0 WORLD_SIZE=$SLURM_NTASKS"
    mistakes = f"NCCL_INSPECTOR_ENABLE=1 TORCH_FR_DUMP_TEMP_FILE={FOLDER}/absent/trace_"
    torchrun = (
        f"{Path(sys.executable).with_name('torchrun')} --nnodes=2 --nproc-per-node=2 "
        "--node-rank=$SLURM_PROCID --master-addr=n1 --master-port=$((20000 + SLURM_JOB_ID)) "
        f"{Path(__file__).with_name('ranks.py')} {said}"
    )
    job = slurm.submit(
        "--nodelist=n1,n3",
        "--nodes=2",
        "--ntasks-per-node=1",
        script=f"GLOO_SOCKET_IFNAME=eth0 srun sh -c 'exec env {hook} {mistakes} {torchrun}'",
    )
    wait_for(lambda: len(said.read_text().splitlines()) == 4, "the ranks' start", 240)
    places = sorted(map(json.loads, said.read_text().splitlines()), key=lambda place: place["rank"])
    expected = {(place["rank"], place["host"]) for place in places}
    assert expected == {(0, "n1"), (1, "n1"), (2, "n3"), (3, "n3")}

    # The launcher on n3 has RANK=1.
    wait_for(lambda: print(found := stored_ranks(job)) or found == expected, "the ranks' report")
    links = wait_for(lambda: control.ask("path", job)["links"], "the job's path")
    assert {(link["device"], link["port"]) for link in links if link["device"] in NODES} == {
        ("n1", "eth0"),
        ("n3", "eth0"),
    }

    (FOLDER / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
    threads = [place["thread"] for place in places[2:]]
    pairs = json.loads(run_on("n3", *AS_AGENT, sys.executable, "-c", QUEUE_PAIRS, FOLDER / "sys", *threads))
    assert [(it["job"], it["rank"], it["host"], it["nic"], it["pid"]) for it in pairs] == [
        (job, 2, "n3", "mlx5_0", places[2]["pid"]),
        (job, 3, "n3", "mlx5_1", places[3]["pid"]),
    ]

    checks = json.loads(run_on("n3", *AS_AGENT, *control.FABRICLENS, "doctor", "--json"))["checks"]
    [logs] = [check["text"] for check in checks if check["source"] == "logs"]
    assert "set NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS=500." in logs
    assert f"cannot write to '{FOLDER}/absent'" in logs
    assert "does not know" not in logs
