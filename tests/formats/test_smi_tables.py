"""nvidia-smi's CSV and plain text."""

import pytest

from fabriclens.model.errors import BadInputError
from tests.formats.reading import text
from tests.support import T0

NEW_YEAR = 1767225600
PLAIN = """
==============NVSMI LOG==============

Timestamp                                 : Thu Jan  1 00:00:05 2026
Attached GPUs                             : 1
GPU 00000000:1A:00.0
    Minor Number                          : 3
    PCI
        GPU Link Info
            PCIe Generation
                Max                       : 5
                Current                   : 4
            Link Width
                Max                       : 16x
                Current                   : 8x
    Clocks Throttle Reasons
        Idle                              : Not Active
        HW Slowdown                       : Active
            HW Power Brake Slowdown       : Active
    Utilization
        Gpu                               : 97 %
    Temperature
        GPU Current Temp                  : 61 C
    Clocks
        SM                                : 495 MHz
    Max Clocks
        SM                                : 1980 MHz
"""


def test_plain_text(tmp_path):
    read = text(tmp_path, PLAIN)
    assert read.one("gpus", "gpu", "index", "minor") == ("0000:1a:00", 0, 3)
    columns = ("ts", "utilization", "sm_clock_mhz", "temperature_c", "clock_reasons", "pcie_gbps")
    assert read.one("gpu_samples", *columns) == (NEW_YEAR + 5, 0.97, 495, 61, 0x88, 126)


def test_a_loop_with_repeated_headers_gaps_and_a_torn_end(tmp_path):
    header = (
        "pci.bus_id, clocks_throttle_reasons.active, timestamp, power.draw [W], clocks.current.sm [MHz]\n"
    )
    read = text(
        tmp_path,
        f"{header}00000000:1A:00.0, 0x0000000000000020, 2026/01/01 00:00:01.500, [N/A], 900 MHz\n"
        "Unable to determine the device handle for GPU0000:9B:00.0: Unknown Error\n"
        f"{header}00000000:1A:00.0, [Not Supported], 2026/01/01 00:00:02.500, 300.5, 1980\n"
        "00000000:1A:00.0, 0x0000000000000000, 2026/01/01 00:00:03.500, 300.5, 19",
    )
    assert read.column("gpu_samples", "ts", "gpu", "clock_reasons", "power_w", "sm_clock_mhz") == [
        (NEW_YEAR + 1.5, "0000:1a:00", 0x20, None, 900),
        (NEW_YEAR + 2.5, "0000:1a:00", None, 300.5, 1980),
    ]
    assert read.skipped == 2


def test_rows_without_a_time_end_at_the_files(tmp_path):
    rows = "GPU-a, Active, 4, 16\nGPU-b, Not Active, 1, 16\n"
    header = "uuid, clocks_event_reasons.hw_slowdown, pcie.link.gen.current, pcie.link.width.current\n"
    read = text(tmp_path, header + 2 * rows)
    assert read.column("gpu_samples", "ts", "clock_reasons", "pcie_gbps", gpu="GPU-a") == [
        (T0 - 1, 8, 252),
        (T0, 8, 252),
    ]
    assert "carry no times" in read.notes[0]
    assert "events" not in read.records


@pytest.mark.parametrize("count", [1, 3])
def test_rows_that_name_no_gpu_are_numbered_within_each_poll(tmp_path, count):
    rows = (f"2026/01/01 00:00:0{second}.00{gpu}, {gpu} %\n" for second in range(4) for gpu in range(count))
    read = text(tmp_path, "timestamp, utilization.gpu [%]\n" + "".join(rows))
    assert read.column("gpu_samples", "gpu", "utilization") == [(str(n), n / 100) for n in range(count)] * 4


def test_another_table_with_an_index_is_not_nvidia_smis(tmp_path):
    with pytest.raises(BadInputError):
        text(tmp_path, "timestamp, index, name\n2026/01/01 00:00:01.500, 0, x\n")


@pytest.mark.parametrize("line", ['"{}","{}","{}"', "{};{};{}", "{}\t{}\t{}"])
def test_a_table_that_a_spreadsheet_saved(tmp_path, line):
    rows = [("index", " power.draw [W]", " clocks.sm [MHz]"), (3, " 300.5 W", " 1980 MHz")]
    read = text(tmp_path, "".join(line.format(*row) + "\n" for row in rows))
    assert read.one("gpu_samples", "gpu", "power_w", "sm_clock_mhz") == ("3", 300.5, 1980)


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        (["GPU Recovery Action : None", "Remapped Rows", "    Pending : No"], []),
        (
            ["GPU Recovery Action : Reset", "Remapped Rows", "    Pending : Yes"],
            ["remap_pending", "reset_required"],
        ),
        (["Remapped Rows", "    Remapping Failure Occurred : Yes"], ["remap_failed"]),
        (["ECC Errors", "    Volatile", "        SRAM Uncorrectable SEC-DED : 1"], ["ecc_since_reset"]),
        (["ECC Errors", "    Aggregate", "        DRAM Uncorrectable : 3"], []),
        (["Fabric", "    State : Completed", "    Status : Success"], []),
        (["Fabric", "    Health", "        Bandwidth : Degraded"], ["fabric_degraded"]),
        (["GPU Power Readings", "    Power Draw : GPU requires reset"], ["reset_required"]),
    ],
)
def test_faults(tmp_path, lines, codes):
    read = text(tmp_path, PLAIN + "".join(f"    {line}\n" for line in lines))
    assert sorted(row["code"] for row in read.records.get("events", ())) == codes


def test_a_gpu_that_waits_for_its_fabric_and_one_in_a_rack(tmp_path):
    read = text(
        tmp_path,
        "pci.bus_id, utilization.gpu [%], fabric.state, fabric.status, fabric.clusterUuid, fabric.cliqueId\n"
        "00000000:1A:00.0, 0 %, In Progress, [N/A], [N/A], [N/A]\n"
        "00000000:9B:00.0, 0 %, Completed, Success, AB000000-0000-0000-0000-000000000001, 7\n",
    )
    assert read.one("events", "component", "code") == ("0000:1a:00", "fabric_down")
    assert read.column("gpus", "nvlink_domain") == [None, "ab000000-0000-0000-0000-000000000001.7"]
