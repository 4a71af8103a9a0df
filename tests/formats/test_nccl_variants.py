"""NCCL's and RCCL's output as plugins, launchers and terminals leave it."""

import pytest

from fabriclens.formats.rdma import sysfs
from tests.formats.nccl_lines import init, job, line
from tests.formats.reading import text


def test_a_data_direct_nic_has_its_ports_name(tmp_path):
    log = job("IB/0/GDRDMA(PCI)").replace("[0]mlx5_0:", "[0]mlx5_0_dma:")
    log += line(1, "NET/IB : Made virtual device [2] name=mlx5_1_dma+mlx5_2_dma speed=800000 ndevs=2")
    log += line(1, "Channel 01/0 : 1[0] -> 0[0] [send] via NET/IB/2/GDRDMA(PCI)")
    log += line(0, "NET/IB: Dev 0 Port 1 qpn 813 mtu 5")
    log += line(0, "NET/IB : mlx5_0_dma:1 Got async error event: port error", "WARN")
    read = text(tmp_path, log)
    assert read.column("placements", "rank", "nic") == [(0, "mlx5_0"), *((1, f"mlx5_{n}") for n in range(3))]
    assert read.one("queue_pairs", "nic") == read.one("events", "component") == "mlx5_0"


def on_efa(tmp_path, *lines, network="Libfabric"):
    log = job(f"{network}/1/GDRDMA") + "".join(line(0, words) for words in lines)
    return text(tmp_path, log).column("placements", "nic", rank=0)


GROUPS = [
    "NET/OFI Selected provider is efa, fabric is efa-direct (found 4 nics)",
    *(f"NET/OFI NIC group {n // 2} device #{n % 2} 0000:{0x53 - n:02x}:00.0" for n in range(4)),
]


def guids(*names):
    pairs = ((f"GUID of {name}: 00000000000000aa", f"GUID for dev[{n}]: 0a") for n, name in enumerate(names))
    return [f"NET/OFI {words}" for pair in pairs for words in pair]


def test_efa_devices_are_the_hosts_ports(tmp_path):
    named = [
        f"NET/AWS Libfabric : GPU Direct RDMA Enabled for HCA {n} '{name}'"
        for n, name in enumerate(("rdmap32s27", "rdmap16s27"))
    ]
    provider = "NET/OFI Selected Provider is efa (found 2 nics)"
    ports = sysfs.port_facts(sysfs.parse_tree({"rdmap16s27/ports/1/link_layer": "Unknown"}), "n0")["ports"]
    assert on_efa(tmp_path, provider, *named, network="AWS Libfabric") == [row["port"] for row in ports]
    assert on_efa(tmp_path, *GROUPS, *guids("rdmap83s0", "rdmap81s0")) == ["rdmap80s0", "rdmap81s0"]


@pytest.mark.parametrize(
    "lines",
    [
        GROUPS,
        [*GROUPS, *guids("efa_0", "efa_2")],
        [*GROUPS[:-1], *guids("rdmap83s0", "rdmap81s0")],
        [
            "NET/OFI Selected Provider is cxi (found 2 nics)",
            *(f"NET/Libfabric : GPU Direct RDMA Enabled for HCA {n} 'cxi{n}'" for n in (0, 1)),
        ],
    ],
)
def test_no_nic_is_given_where_its_name_would_be_a_guess(tmp_path, lines):
    assert on_efa(tmp_path, *lines) == [None]


@pytest.mark.parametrize(
    ("words", "signature"),
    [
        ("/src/hipify/src/include/alloc.h:9 NCCL WARN Cuda failure 'out of memory'", "cuda_out_of_memory"),
        ("[FATAL ERROR]: HIP failure: 'out of memory'", "cuda_out_of_memory"),
        ("[FATAL ERROR]: HIP failure: 'invalid argument'", "nccl_cuda_error"),
    ],
)
def test_rccls_errors_have_nccls_causes_and_their_rank(tmp_path, words, signature):
    log = job().replace("- Init START", "localSize 9 used 9 bytes on core 1 - Init COMPLETE")
    read = text(tmp_path, f"{log}n1:101:7 [0] {words}\n")
    assert (signature, 1, "n1", words) in read.column("job_messages", "kind", "rank", "host", "text")


def test_one_core_in_the_words_of_nccl_2_28(tmp_path):
    words = (
        "ncclTopoGetCpuAffinity: Affinity for GPU 0 is 3,115. (GPU affinity = 0-55 ; CPU affinity = 3,115)."
    )
    assert ("one_core", "n1") in text(tmp_path, job() + line(1, words)).column("job_messages", "kind", "host")


ERROR = line(1, "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129", "WARN")


@pytest.mark.parametrize(
    "log",
    [
        pytest.param(ERROR[1:] + job() + ERROR, id="the first line has lost its start"),
        pytest.param("loading" + ERROR + "loading" + ERROR + job(), id="glued twice at first"),
        pytest.param(job() + "Loading...done" + ERROR, id="an error is glued"),
        pytest.param((job() + ERROR).replace("n1:", "\x1b[1;32mn1\x1b[0m:"), id="colours"),
        pytest.param((job() + ERROR).replace("n1:", "[1m[32mn1:"), id="colours without their escapes"),
    ],
)
def test_a_damaged_prefix_invents_no_host(tmp_path, log):
    read = text(tmp_path, log)
    assert read.column("placements", "host") == ["n0", "n1"]
    assert {*read.column("events", "device"), *read.column("job_messages", "host")} - {"n0"} == {"n1"}


def test_a_host_is_not_merged_with_another_of_the_same_pid(tmp_path):
    log = "".join(init(rank, size=12, pid=1) for rank in range(12))
    assert text(tmp_path, log).column("placements", "host") == [f"n{rank}" for rank in range(12)]


HEAD = """# nThread 1 nGpus 1 minBytes 1024 maxBytes 2048
#  Rank  0 Group  0 Pid    100 on         n0 device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
#  Rank  1 Group  0 Pid    101 on         n1 device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
"""
FOUR = "     time   algbw   busbw  #wrong"
OUT, IN = "    14196    6.50    9.75       0", "    20.50    1.00    2.00       3"
PER_ITERATION = "    19.00    22.00    21.90     1.50"
LOGGED = line(1, "Connected all rings")


def table(columns=FOUR * 2, pieces=(OUT, IN), between="", start="     float     sum      -1", head=HEAD):
    rows = "".join(between.join((f"{size:12}{size // 4:14}{start}", *pieces)) + "\n" for size in (1024, 2048))
    heading = f"#       size         count      type   redop    root{columns}"
    return f"{head}{heading}\n{rows}# Avg bus bandwidth    : 5 \n"


def tagged(tag, content):
    return "".join(tag + whole for whole in content.splitlines(keepends=True))


TABLES = {
    "Open MPI 4": tagged("[1,0]<stdout>:", table(between="[1,0]<stdout>:")),
    "Open MPI 5": tagged("[prterun-n0-4242@1,0]<stdout>: ", table()),
    "MPICH": tagged("[0] ", table()),
    "srun --label": tagged("  0: ", table()),
    "log lines in mid-row": table(between=LOGGED),
    "tagged log lines in mid-row": tagged("[1,0]<stdout>:", table(between=f"[1,1]<stdout>:{LOGGED}")),
    "dated log lines in mid-row": table(between=f"[2026-01-01 00:00:05] {LOGGED}"),
    "another program's line": table(between="\n 3 warnings\nloss 3.5\n"),
    "timestamps": table(FOUR * 2 + "  timestamp", (OUT, IN, "  2026-01-01 00:00:05")),
    "per-iteration columns": table(
        (FOUR + "  i_min  i_max  i_p99  i_cv%") * 2, (OUT, PER_ITERATION, IN, PER_ITERATION)
    ),
    "no reduction and no root": table(start="     float                "),
    "rccl-tests with its choices": table(FOUR * 2 + "  algo  proto  nchannels", (OUT, IN, "  RING  LL  16")),
    "without its first line": table(head=HEAD.partition("\n#")[2]),
    "older rccl-tests": table(head=HEAD.replace("nThread 1 nGpus 1", "nThreads: 1 nGpus: 1 nRanks: 1")),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_however_it_was_launched(tmp_path, name):
    read = text(tmp_path, TABLES[name])
    assert read.column("bandwidth_tests", "bytes", "busbw_gbs", "hosts", "wrong") == [
        (size, 9.75, "n0,n1", 6) for size in (1024, 2048)
    ]
    assert (read.details["runs"][0]["rows"][0]["time_us"], read.skipped) == (14196, 0)


def test_a_table_alone_with_only_its_results_in_place(tmp_path):
    assert text(tmp_path, table(FOUR, (OUT,), head="")).column("bandwidth_tests", "busbw_gbs") == [9.75] * 2


def test_a_row_that_lost_a_piece_is_counted_and_gives_no_wrong_value(tmp_path):
    read = text(tmp_path, table().replace(OUT, "", 1))
    assert (read.column("bandwidth_tests", "bytes"), read.skipped) == ([2048], 1)
