"""A small job's NCCL log: one rank on each of two hosts."""

import json


def line(rank, text, level="INFO", pid=None):
    where = "transport/net_ib.cc:1 " * (level == "WARN")
    return f"n{rank}:{pid or 100 + rank}:7 [0] {where}NCCL {level} {text}\n"


def init(rank, size=2, pointer="0xa", comm_id="0x1", own=None, pid=None):
    numbers = f"rank {rank if own is None else own} nranks {size} cudaDev 0 nvmlDev 0 busId 9b000"
    return line(rank, f"ncclCommInitRank comm {pointer} {numbers} commId {comm_id} - Init START", pid=pid)


def job(way="IB/1/GDRDMA", pid=None):
    return "".join(
        line(rank, "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_4:1/RoCE [RO]; OOB eth0:10.0.0.1<0>", pid=pid)
        + line(rank, "NCCL_ALGO set by environment to Ring", pid=pid)
        + init(rank, pid=pid)
        + line(rank, f"Channel 00/0 : {rank}[0] -> {1 - rank}[0] [send] via NET/{way}", pid=pid)
        for rank in (0, 1)
    )


def timeout(rank, sequence=92):
    return (
        f"[rank{rank}]:[E528 20:00:00.000000 ProcessGroupNCCL.cpp:1] [Rank 0] Watchdog "
        "caught collective operation "
        f"timeout: WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) "
        "ran for 600000 milliseconds before timing out.\n"
    )


def ras_json(counts, time="2026-01-01 00:00:00", missing=()):
    def rank(number):
        return {
            "rank": number,
            "host": "10.0.0.1",
            "pid": 100 + number,
            "cuda_dev": number,
            "nvml_dev": number,
        }

    ranks = [
        rank(number) | {"collective_counts": {"AllReduce": count}} for number, count in enumerate(counts)
    ]
    gone = [rank(number) | {"status": {"unresponsive": True, "considered_dead": True}} for number in missing]
    world = {"hash": "0xaa", "size": len(ranks) + len(gone), "ranks": ranks, "missing_ranks": gone}
    return {"nccl_version": "2.29.1", "timestamp": time, "communicators": [world]}


def ras_text(problem, *lines, size=8):
    """Of a job with eight GPUs."""
    return f"""NCCL version 2.27.7 compiled with CUDA 12.9

Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      2          4            1          8        8

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         2         4         {size}         8   RUNNING  {problem}

#0-0 (00000000000000ab) {problem}
""" + "".join(f"  {line}\n" if line else "\n" for line in lines)


def inspector(rank, sequence, microseconds, end, communicator="0xaa", size=4, own=None):
    header = {"id": communicator, "rank": rank if own is None else own, "n_ranks": size, "nnodes": size}
    about = {
        "inspector_output_format_version": "v4.0",
        "dump_timestamp_us": round(end * 1e6),
        "hostname": f"n{rank}",
        "pid": 100 + rank,
    }
    timing = {
        "coll": "AllReduce",
        "coll_sn": sequence,
        "coll_msg_size_bytes": 1024,
        "coll_exec_time_us": microseconds,
    }
    return json.dumps({"header": header, "metadata": about, "coll_perf": timing}) + "\n"
