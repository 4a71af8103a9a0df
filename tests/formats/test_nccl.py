import json
import os
import pickle

import pytest

from fabriclens.formats.nccl import ras
from fabriclens.formats.parsed import Origin
from fabriclens.model.errors import BadInputError
from tests.formats.nccl_lines import init, inspector, job, line, ras_json, ras_text, timeout
from tests.formats.reading import Read, sample, text, written
from tests.support import FIXTURES, T0


def test_ranks_nics_peers_and_settings(tmp_path):
    read = text(tmp_path, job(), "slurm-77.out")
    assert read.column("placements", "job", "rank", "host", "gpu", "nic") == [
        ("77", r, f"n{r}", "0000:9b:00", "mlx5_4") for r in (0, 1)
    ]
    assert read.column("connections", "src_rank", "dst_rank") == [(0, 1), (1, 0)]
    assert (read.column("settings", "name", "value"), read.column("events", "kind")) == (
        [("NCCL_ALGO", "Ring"), ("transport", "IB with GPUDirect")],
        [],
    )


@pytest.mark.parametrize(
    ("way", "code"),
    [("Socket/0", "socket"), ("IB/1", "no_gpudirect"), ("AWS Libfabric/0/Shared", "no_gpudirect")],
)
def test_a_fallback(tmp_path, way, code):
    assert text(tmp_path, job(way)).column("events", "device", "kind", "code") == [
        (host, "transport_fallback", code) for host in ("n0", "n1")
    ]


def test_sockets_that_carry_nothing_are_no_fallback(tmp_path):
    assert "events" not in text(tmp_path, line(0, "Using network Socket") + init(0, size=1)).records


@pytest.mark.parametrize(
    "words",
    [
        "NET/IB: Dev 1 Port 1 qpn 813 mtu 3 GID 3 (0/801010AFFFF0000)",
        "NET/IB: NCCL Dev 0 IbDev 1 Port 1 qpn 813 mtu 3 query_ece={supported=1} GID 3 "
        "(0/801010AFFFF0000) fifoRkey=0x1",
        "NET/IB: ncclIbConnect: NCCL MergedDev 0 IbDev 1 Port 1 qp_num 813 mtu 3 GID 3 (0/801010AFFFF0000)",
    ],
)
def test_a_queue_pair_in_each_versions_words(tmp_path, words):
    read = text(tmp_path, job() + line(1, words))
    assert read.one("queue_pairs", "host", "rank", "nic", "qp", "mtu", "ip", "transport") == (
        "n1",
        1,
        "mlx5_4",
        813,
        1024,
        "10.1.1.8",
        "roce",
    )


@pytest.mark.parametrize(
    ("words", "nic"),
    [
        ("NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129", None),
        (
            "NET/IB : Got completion from peer 10.0.0.2<4000> with error 12, opcode 0, len 0, "
            "vendor err 129 (Recv)",
            None,
        ),
        (
            "NET/IB: Got completion from peer 10.0.0.2<4000> with status=12 opcode=0 len=0 "
            "vendor err 129 (Send) hca mlx5_4",
            "mlx5_4",
        ),
        (
            "NET/IB: Got completion from peer 10.0.0.2<4000> with status=IBV_WC_RETRY_EXC_ERR(12) "
            "opcode=IBV_WC_SEND(0) hca mlx5_4",
            "mlx5_4",
        ),
    ],
)
def test_a_completion_error_in_each_versions_words(tmp_path, words, nic):
    read = text(tmp_path, "[2026-01-01 00:00:05] " + line(1, words, "WARN"))
    assert read.one("events", "ts", "device", "kind", "component", "code") == (
        1767225605,
        "n1",
        "rdma_error",
        nic,
        "12",
    )


def test_torn_lines_are_counted_and_invent_no_host(tmp_path):
    torn = (
        line(0, "Channel 01/0 : 0[0] -> 1[0] [send] via NE").strip()
        + line(1, "Connected all rings")
        + "0] NCCL INFO Trees\n"
    )
    read = text(tmp_path, "[1,0]<stdout>:" + job() + torn)
    assert (read.column("placements", "host"), read.details["sends"], read.skipped) == (["n0", "n1"], 2, 3)


def test_a_smaller_communicators_ranks_become_the_jobs(tmp_path):
    log = (
        "".join(init(rank, size=4) for rank in range(4))
        + init(3, 2, "0xb", "0x2", own=0)
        + init(2, 2, "0xb", "0x2", own=1)
    )
    log += line(3, "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA")
    assert text(tmp_path, log).one("connections", "src_rank", "dst_rank") == (3, 2)


def test_a_restart_replaces_the_ranks_and_two_equal_groups_give_none(tmp_path):
    restarted = text(tmp_path, job(pid=1) + job(pid=2) + line(1, "NET/IB: Dev 1 Port 1 qpn 5 mtu 5", pid=2))
    assert (restarted.column("placements", "rank"), restarted.one("queue_pairs", "rank")) == ([0, 1], 1)
    groups = "".join(init(rank, own=rank % 2, comm_id=f"0x{rank // 2}") for rank in range(4))
    assert text(tmp_path, groups + groups).column("placements", "rank") == [None] * 4


def test_the_watchdog_goes_by_the_rank_in_the_job(tmp_path):
    read = text(tmp_path, timeout(4) * 3 + timeout(5)[:100] + "\n[rank6]: ValueError: bad batch\n")
    assert read.column("rank_states", "rank", "state", "sequence", "waited_s", "text") == [
        (4, "waiting", 92, 600, None),
        (5, "outside", None, None, None),
        (6, "outside", None, None, "ValueError: bad batch"),
    ]
    assert (read.one("events", "ts"), read.skipped) == (1779998400, 1)


def test_inspectors_ranks_are_those_of_the_largest_communicator(tmp_path):
    read = text(
        tmp_path,
        inspector(3, 7, 500, T0, "0xbb", size=2, own=1)
        + inspector(3, 9, 2000, T0 + 1)
        + inspector(3, 10, 1, T0)[:150],
    )
    assert read.column("collectives", "rank", "communicator", "sequence", "duration_s", "ts") == [
        (3, "0xbb", 7, 0.0005, T0),
        (3, "0xaa", 9, 0.002, T0 + 1),
    ]
    assert read.skipped == 1


def test_ras_counts_mean_something_only_when_they_stay(tmp_path):
    first = written(tmp_path, json.dumps(ras_json([5, 4, 5])), "1")
    frozen, moved = (
        written(tmp_path, json.dumps(ras_json(c, "2026-01-01 00:02:00")), n)
        for c, n in (([5, 4, 5], "2"), ([9, 8, 9], "3"))
    )
    assert Read(first).column("rank_states", "rank") == Read(first, moved).column("rank_states", "rank") == []
    assert Read(frozen, first).column("rank_states", "rank", "sequence", "waited_s") == [
        (0, 5, 120),
        (2, 5, 120),
    ]


def test_ras_as_text(tmp_path):
    report = """NCCL version 2.24.3 compiled with CUDA 12.6

Job summary
===========

    0         1         2       3-4         8         7   RUNNING  INCOMPLETE
    1         2         1         4         4         7   RUNNING  INCOMPLETE

#0-0 (aa) INCOMPLETE
  Missing communicator data from 1 rank
  Rank 5 -- GPU 1 managed by process 77 on node 10.0.0.2

#1-1 (bb) INCOMPLETE
  Missing communicator data from 1 rank
  Rank 1 -- GPU 1 managed by process 77 on node 10.0.0.2
"""
    assert text(tmp_path, report).one("rank_states", "rank", "state", "text") == (
        5,
        "unresponsive",
        "process 77 on 10.0.0.2, GPU 1",
    )


WHERE = "-- GPU 0 (NVML 3) managed by process 41 on node 10.0.0.2"
ALL_REDUCE = "Communicator ranks have different AllReduce operation counts"


def test_ras_names_a_missing_rank_by_its_nvml_number_or_without_its_process(tmp_path):
    report = ras_text("INCOMPLETE", f"Rank 7 {WHERE}", "Rank 6 -- [process information not found]")
    assert text(tmp_path, report).column("rank_states", "rank", "text") == [
        (7, "process 41 on 10.0.0.2, GPU 3"),
        (6, "process unknown"),
    ]


def test_ras_gives_no_ranks_where_no_communicator_holds_the_job(tmp_path):
    halves = ras_json([5], missing=[1])
    other = [rank | {"host": "10.0.0.2"} for rank in ras_json([5, 5])["communicators"][0]["ranks"]]
    halves["communicators"].append({"hash": "0xbb", "size": 2, "ranks": other})
    for report in (ras_text("INCOMPLETE", f"Rank 3 {WHERE}", size=4), json.dumps(halves)):
        read = text(tmp_path, report)
        assert read.column("rank_states", "rank") == []
        assert "No communicator in RAS's report" in read.notes[0]


def waiting_after(*reports):
    history = ras.History()
    for minute, report in enumerate(reports):
        origin = Origin(60 * minute, "7", "0")
        states = history.add(ras.parse_text(report, origin), origin).records["rank_states"]
    return [(state["rank"], state["op"], state["sequence"]) for state in states]


@pytest.mark.parametrize(
    ("lines", "ahead", "sequence"),
    [
        (
            ["7 ranks have launched up to operation 901", f"Rank 5 has launched up to operation 900 {WHERE}"],
            [0, 1, 2, 3, 4, 6, 7],
            901,
        ),
        (
            [
                "6 ranks have launched up to operation 1",
                "2 ranks have not launched any operations",
                f"Rank 0 {WHERE}",
                "Rank 1 -- [process information not found]",
            ],
            [2, 3, 4, 5, 6, 7],
            1,
        ),
        # Neither half is listed, so nobody is named.
        (["4 ranks have launched up to operation 9", "4 ranks have launched up to operation 8"], [], None),
    ],
)
def test_ras_counts_in_text(lines, ahead, sequence):
    # An earlier paragraph of the same communicator.
    gathers = [
        "Communicator ranks have different AllGather operation counts",
        "4 ranks have launched up to operation 3",
    ]
    report = ras_text("MISMATCH", *gathers, "4 ranks have launched up to operation 2", "", ALL_REDUCE, *lines)
    assert waiting_after(report, report) == [(rank, "AllReduce", sequence) for rank in ahead]
    assert waiting_after(report, report.replace("operation 3", "operation 4")) == []


def test_nccl_tests_with_a_torn_row(tmp_path):
    table = (
        "# nThread 1 nGpus 1\n#  Rank  0 Group  0 Pid 5 on n1 device  0 [0x8f] H200\n 64 16 "
        "float sum -1 2.2e+07 1.5 3.0 0 9 1 2 N/A\n 128 32 float su\n"
    )
    read = text(tmp_path, table + "# Avg bus bandwidth    : 2.5\n")
    [run] = read.details["runs"]
    assert (run["rows"], run["average_busbw_gbs"], read.skipped) == (
        [{"bytes": 64, "type": "float", "time_us": 2.2e7, "algbw_gbs": 1.5, "busbw_gbs": 3}],
        2.5,
        1,
    )


def test_a_pickle_reads_like_its_json(tmp_path):
    dump = FIXTURES / "hang/fr-rank1.json"
    as_pickle = written(tmp_path, pickle.dumps(json.loads(dump.read_text()), 2), "trace_1")
    states = Read(as_pickle, job="1").records["rank_states"]
    assert states == Read(dump, job="1").records["rank_states"]
    assert [states[0][name] for name in ("rank", "state", "sequence", "members", "waited_s")] == [
        1,
        "waiting",
        19,
        "0-3",
        15,
    ]


def test_a_pickle_that_names_anything_is_refused_and_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(BadInputError, match=r"refers to posix\.mkdir"):
        text(tmp_path, pickle.dumps({"version": "2.9", "entries": [MakesAFolder()]}), "trace_0")
    assert not (tmp_path / "made").exists()
    with pytest.raises(BadInputError, match="damaged or cut short"):
        text(tmp_path, pickle.dumps({"version": "2.9", "entries": []})[:-4], "trace_0")
    with pytest.raises(BadInputError, match="name has no number"):
        text(tmp_path, pickle.dumps({"version": "2.9", "entries": []}), "trace")


def test_a_timed_dump_gives_collectives(tmp_path):
    entry = {
        "collective_seq_id": 3,
        "process_group": ["0", "default_pg"],
        "profiling_name": "nccl:all_reduce",
        "state": "completed",
    }
    entry |= {
        "time_created_ns": T0 * 10**9,
        "time_discovered_completed_ns": (T0 + 1) * 10**9,
        "duration_ms": 250,
    }
    read = text(tmp_path, json.dumps({"version": "2.9", "entries": [entry, {"odd": 1}]}), "job7_rank_2.json")
    assert (read.one("collectives", "rank", "op", "sequence", "duration_s", "ts"), read.skipped) == (
        (2, "all_reduce", 3, 0.25, T0 + 1),
        1,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "library", "ranks", "hosts", "sends", "direct", "proxied", "fallback"),
    [
        ("2.12-ib-no-gdr-2nodes", "NCCL 2.12.10", 8, {"node001", "node002"}, 16, 0, 0, {"no_gpudirect"}),
        ("2.18-roce-gdr-pxn-2nodes", "NCCL 2.18.5", 16, {"tnasnt5", "tnasnt9"}, 128, 128, 64, set()),
        ("2.27-roce-qpn-2nodes", "NCCL 2.27.7", 16, {"timsnt8", "timsnt9"}, 160, 160, 64, set()),
        ("rccl-2.22-socket-fallback", "RCCL 2.22.3", 16, {"mi300x-01"}, 320, 0, 0, {"socket"}),
        ("rccl-2.22-roce-merged-nics", "RCCL 2.22.3", 16, {"mi325x-01"}, 488, 392, 0, set()),
    ],
)
def test_samples_of_logs(name, library, ranks, hosts, sends, direct, proxied, fallback):
    read = sample(f"nccl/{name}.log")
    counts = [
        read.details[key]
        for key in ("library", "ranks", "sends", "sends_with_gpudirect", "sends_through_a_proxy")
    ]
    assert counts == [library, ranks, sends, direct, proxied]
    assert (set(read.column("placements", "host")), set(read.column("events", "code")), read.skipped) == (
        hosts,
        fallback,
        0,
    )


@pytest.mark.slow
def test_samples_of_devices_and_queue_pairs():
    old = sample("nccl/2.12-ib-no-gdr-2nodes.log")
    assert (old.details["receives"], old.details["networks"], old.one("placements", "gpu", rank=7)) == (
        16,
        ["IBext"],
        "0000:c1:00",
    )
    devices = sample("nccl/2.18-roce-gdr-pxn-2nodes.log").details["devices"]["tnasnt5"]
    assert (len(devices), devices["5"]) == (10, ["mlx5_7"])
    new = sample("nccl/2.27-roce-qpn-2nodes.log")
    assert new.one("queue_pairs", "pid", "mtu", "ip", host="timsnt8", nic="mlx5_5", qp=678) == (
        34247,
        4096,
        "10.1.1.8",
    )
    assert len(new.column("queue_pairs", "nic", host="timsnt8", qp=678)) > 1
    # A 201st line gives the average of these, which is no step.
    assert (new.details["networks"], len(new.records["iterations"])) == (["IBext_v10"], 200)
    assert new.one("connections", "via_rank", src_rank=3, dst_rank=10) == 2
    sockets = sample("nccl/rccl-2.22-socket-fallback.log").details
    assert (sockets["processes"], len(sockets["devices"]["mi300x-01"]), sockets["networks"]) == (
        8,
        8,
        ["Socket"],
    )
    assert sample("nccl/rccl-2.22-roce-merged-nics.log").details["devices"]["mi325x-01"]["0"] == [
        "rocep115s0f0",
        "rocep115s0f1",
    ]


def test_sample_of_the_watchdog():
    read = sample("nccl/torch-watchdog-timeout.log")
    assert read.column("rank_states", "rank", "op", "sequence", "completed", state="waiting") == [
        (r, "ALLREDUCE", 92, 91) for r in range(7)
    ]
    assert (len(read.records["events"]), round(read.one("rank_states", "waited_s", rank=2))) == (7, 600)
    assert read.one("rank_states", "text", rank=7).startswith("CUDA out of memory")


def test_samples_of_nccl_tests():
    [large], [old], slow, normal = (
        sample(f"nccl/nccl-tests-{n}.txt").details["runs"]
        for n in ("64ranks-h200", "old-columns", "pair-a", "pair-b")
    )
    assert (len(large["ranks"]), large["average_busbw_gbs"]) == (64, 239.462)
    assert large["rows"] == [
        {"bytes": 1731821448, "type": "half", "time_us": 14196, "algbw_gbs": 122, "busbw_gbs": 240.18}
    ]
    assert (
        len(old["ranks"]),
        old["rows"][-1]["bytes"],
        old["rows"][-1]["busbw_gbs"],
        old["average_busbw_gbs"],
    ) == (8, 8589934592, 235.26, 68.4048)
    assert [(run["test"], run["average_busbw_gbs"]) for run in slow] == [
        ("alltoall_perf", 5.73403),
        ("sendrecv_perf", 4.86388),
    ]
    assert [row["busbw_gbs"] for row in slow[0]["rows"]][::9] == [8.62, 0.94]
    assert [run["average_busbw_gbs"] for run in normal] == [13.6453, 13.6877]
    assert [rank["host"] for rank in normal[0]["ranks"].values()] == ["cnode2-003", "cnode2-017"]


def test_samples_of_ras():
    healthy, missing, as_json = (
        sample(f"nccl/ras-{name}") for name in ("healthy.txt", "missing-rank.txt", "missing-rank.json")
    )
    assert [healthy.details[key] for key in ("library", "nodes", "processes", "problems")] == [
        "RCCL 2.28.3",
        1,
        8,
        [],
    ]
    assert (healthy.details["groups"][0]["errors"], healthy.column("rank_states", "rank")) == ("OK", [])
    assert (
        missing.details["groups"][0]["ranks_per_node"],
        missing.details["problems"][0]["communicator"],
    ) == ("7-8", "488feb6f1c97a0e1")
    assert missing.one("rank_states", "rank", "text") == (3, "process 3534512 on 10.245.40.180, GPU 3")
    assert as_json.one("rank_states", "rank", "state", "text") == (
        1,
        "unresponsive",
        "process 1524345 on 172.16.64.245, GPU 1",
    )
    assert [as_json.details["communicators"][0][key] for key in ("size", "answered")] == [2, 1]


def test_sample_of_inspector():
    read = sample("nccl/inspector-v4.jsonl")
    assert read.column("collectives", "op", "bytes", "duration_s", "ts") == [
        ("AllReduce", 17179869184, 0.061974, 1748030377.748202),
        ("ReduceScatter", 2147483648, 0.041057, 1752867229.275811),
    ]
    first, second = read.details["first_records"]
    assert (round(first["algbw_gbs"], 2), round(first["busbw_gbs"], 2), first["timing_source"]) == (
        277.21,
        485.12,
        None,
    )
    assert round(second["algbw_gbs"], 2) == 418.44


@pytest.mark.parametrize(
    ("name", "others_in", "culprits_in", "entries"),
    [("host-stall", 45265, [], (0, 9)), ("gpu-fault", 44791, [("all_gather_base", 87749)], (20, 25))],
)
def test_samples_of_the_flight_recorder(name, others_in, culprits_in, entries):
    read = sample(f"nccl/flightrec-{name}")
    waits = [read.column("rank_states", "op", "sequence", rank=rank, state="waiting") for rank in range(16)]
    assert waits == [[("send", None)]] * 8 + [
        culprits_in if rank in (9, 14) else [("all_to_all", others_in)] for rank in range(8, 16)
    ]
    pending = {part["details"]["rank"]: part["details"]["pending"] for part in read.parts}
    assert (pending[9], pending[8], read.details["version"]) == (*entries, "2.9")
