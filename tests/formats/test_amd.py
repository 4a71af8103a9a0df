"""amd-smi, rocm-smi, AMD's exporter and amdgpu's lines, alone and beside a job's log."""

import json
import re

import pytest

from fabriclens.formats.signatures import match
from tests.correlator.scenes import roots
from tests.formats.reading import Read, text, written
from tests.service.test_snapshots import SLOWING, log, said, why
from tests.support import FIXTURES, T0, shared

MEASURES = ("utilization", "sm_clock_mhz", "temperature_c", "power_w")
MONITOR = "GPU  POWER   GPU_T   GFX_CLK   GFX%  PVIOL  TVIOL  TVIOL_ACTIVE\n"
METRIC = {
    "gpu": 0,
    "usage": {"gfx_activity": {"value": 97, "unit": "%"}, "vcn_activity": ["N/A"]},
    "power": {"socket_power": {"value": 612, "unit": "W"}},
    "clock": {"gfx_0": {"clk": {"value": 1410, "unit": "MHz"}}, "gfx_1": {"clk": "N/A"}},
    "temperature": {"edge": "N/A", "hotspot": {"value": 81, "unit": "C"}},
}
LAYOUTS = {
    "JSON of ROCm 6": json.dumps([METRIC], indent=4),
    "JSON of ROCm 7": json.dumps({"gpu_data": [METRIC]}),
    "JSON below a warning": "WARNING: User is missing groups\n" + json.dumps([METRIC], indent=4),
    "CSV": "gpu,gfx_activity,vcn_activity,socket_power,gfx_0_clk,gfx_0_max_clk,edge,hotspot,speed\r\n"
    '0,97,"[0, 0]",612,1410,2100,N/A,81,16\r\n',
    "monitor of ROCm 6.2": "GPU  POWER  GPU_TEMP  MEM_TEMP  GFX_UTIL  GFX_CLOCK  VRAM_USED\n"
    "  0  612 W     81 °C     55 °C      97 %   1410 MHz     283 MB",
    "monitor in Latin-1": "GPU  POWER   GPU_T   GFX_CLK   GFX%      VRAM_USAGE\n"
    "  0  612 W   81 °C  1410 MHz   97 %    2.9/ 15.9 GB\n".encode("latin-1"),
    "monitor with processes": "GPU  POWER   GPU_T   GFX_CLK   GFX%\n  0  612 W   81 °C  1410 MHz   97 %\n\n"
    "PROCESS INFO:\nGPU    NAME    PID   GFX\n  0  python    412     0\n",
    "monitor's CSV": "gpu,xcp,power_usage,hotspot_temperature,gfx_clk,gfx\n"
    "0,0,612,81,1410,97\n1,1,N/A,N/A,N/A,N/A\n",
    "rocm-smi": "Device  Node  IDs  Temp  Power  Partitions  SCLK  MCLK  Fan  Perf  PwrCap  VRAM%  GPU%\n"
    "              (DID,     GUID)  (Junction)  (Socket)  (Mem, Compute, ID)\n=====\n"
    "0   2   0x74a1,   4000  81.0°C  612.0W  NPS1, SPX, 0   1410Mhz  900Mhz  0%   auto  750.0W  45%    97%\n",
    "rocm-smi of ROCm 5": "GPU  Temp (DieEdge)  AvgPwr  SCLK     MCLK     Fan  Perf  PwrCap  VRAM%  GPU%\n"
    "0    81.0c           612.0W  1410Mhz  1600Mhz  0%   auto  560.0W   45%   97%\n",
    "rocm-smi's JSON": json.dumps(
        {
            "card0": {
                "Temperature (Sensor junction) (C)": "81.0",
                "sclk clock speed:": "(1410Mhz)",
                "Max Graphics Package Power (W)": "750.0",
                "Current Socket Graphics Package Power (W)": "612.0",
                "GPU use (%)": "97",
            },
            "system": {"Driver version": "6.10.5"},
        }
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_sample(tmp_path, layout):
    read = text(tmp_path, LAYOUTS[layout])
    assert (read.format, read.skipped) == ("amd-smi", 0)
    assert read.one("gpu_samples", "gpu", *MEASURES, "pcie_gbps") == ("0", 0.97, 1410, 81, 612, None)


def test_rocm_smi_with_a_name_below_each_row(tmp_path):
    header = (
        "Device  [Model : Revision]  Temp  Power  Partitions  SCLK  MCLK  Fan  Perf  PwrCap  VRAM%  GPU%\n"
    )
    row = "  [0x74a1 : 0x00]  61.0°C  612.0W  NPS1, SPX  1410Mhz  900Mhz  0%  auto  750.0W  4%  97%\n"
    read = text(tmp_path, header + "".join(f"{gpu}{row}        AMD Instinct MI300X\n" for gpu in range(3)))
    assert read.column("gpu_samples", "sm_clock_mhz") == [1410] * 3


def test_a_terminal_with_several_commands():
    read = Read(FIXTURES / "made-up/amd-smi.txt", host="n1")
    assert read.column("gpu_samples", "gpu", *MEASURES, "pcie_gbps", "clock_reasons") == [
        ("0000:1b:00", 0.97, 1410, 99, 612, 504.2, 0x20),
        ("0000:2b:00", 1, 1655, 72, 748, None, None),
    ]
    assert read.one("events", "component", "code", "text") == ("0000:1b:00", "ecc_since_reset", "2 in all")


def test_the_table_of_plain_amd_smi_in_cpx_mode(tmp_path):
    read = text(
        tmp_path,
        "| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |\n"
        "| 0000:1b:00.0    AMD Instinct MI300X | 12 %     63 °C   3           612/750 W |\n"
        "|   0       0       1        CPX/NPS1 | 97 %       N/A            285/24574 MB |\n"
        "| 0000:1b:00.1    AMD Instinct MI300X | N/A        N/A   0                 N/A |\n"
        "|   1       1     N/A             N/A | N/A        N/A            285/24574 MB |\n",
    )
    assert read.one("gpus", "gpu", "index", "model") == ("0000:1b:00", 0, "AMD Instinct MI300X")
    assert read.one("gpu_samples", *MEASURES) == (0.97, None, 63, 612)
    assert read.one("events", "text") == "3 in all"


@pytest.mark.parametrize(
    "static",
    [
        "gpu,market_name,bdf,max_power,min_power,socket_power\n0,MI300X,0000:1b:00.0,750,0,750\n",
        "GPU: 0\n    ASIC:\n        MARKET_NAME: MI300X\n    BUS:\n        BDF: 0000:1b:00.0\n"
        "    LIMIT:\n        SOCKET_POWER: 750 W\n",
    ],
)
def test_the_power_cap_is_no_sample(tmp_path, static):
    read = text(tmp_path, static)
    assert (read.one("gpus", "pci", "model"), read.column("gpu_samples", "gpu")) == (
        ("0000:1b:00", "MI300X"),
        [],
    )


@pytest.mark.parametrize("banner", ["'CTRL' + 'C' to stop watching output:\n", ""])
def test_a_loop_of_json_that_was_killed(tmp_path, banner):
    def poll(second, hot):
        throttle = {"accumulation_counter": 1000 * second, "hbm_thermal_accumulated": hot}
        return json.dumps([{"timestamp": T0 + second} | METRIC | {"throttle": throttle}], indent=4) + "\n"

    loop = banner + poll(1, 500) + poll(2, 510) + poll(3, 1400) + poll(4, 0)[:150]
    read = text(tmp_path, loop)
    assert read.column("gpu_samples", "ts", "clock_reasons") == [(T0 + 1, None), (T0 + 2, 0), (T0 + 3, 0x20)]
    assert read.skipped == 1


@pytest.mark.parametrize(
    "torn", ["gpu,gfx,gfx_clk\n0,99,2100\n1,99,21", "GPU  GFX%  GFX_CLK\n0  99 %  2100 MHz\n1  99 %  21"]
)
def test_a_torn_clock_is_not_a_low_one(tmp_path, torn):
    read = text(tmp_path, torn)
    assert (read.column("gpu_samples", "sm_clock_mhz"), read.skipped) == ([2100], 1)


def test_a_silent_gpu_is_named_and_a_narrow_link_found(tmp_path):
    read = text(tmp_path, "gpu,gfx_activity,width\n0,99,16\n1,N/A,N/A\n2,99,8\n")
    assert "no values for GPU 1" in said(read.notes)
    assert read.one("events", "kind", "component") == ("pcie_narrow", "2")


def test_a_trainers_table_with_a_gpu_column_is_not_taken_for_it(tmp_path):
    rows = "".join(f"0,{n},300,0.5,{2 * n}.1\n" for n in range(1, 9))
    assert text(tmp_path, "gpu,step,power,loss,elapsed_time\n" + rows).format == "metrics-table"


@pytest.mark.parametrize("prefix", ["amd_", ""])
def test_the_exporter(tmp_path, prefix):
    read = text(tmp_path, (FIXTURES / "made-up/amd-exporter.prom").read_text().replace("amd_", prefix))
    assert read.column("gpu_samples", "host", "gpu", *MEASURES, "clock_reasons") == [
        ("n1", "0", 0.99, 1500, 74, 480, 0x4),
        ("n1", "2", None, 900, None, None, None),
    ]
    assert set(read.column("events", "component", "code")) == {
        ("2", "ecc_since_reset"),
        ("2", "exporter_unhealthy"),
    }


@pytest.mark.parametrize("hot", ["socket_thermal_residency", "soc_thermal_residency"])
def test_the_exporter_through_prometheus(tmp_path, hot):
    series = {
        "gpu_gfx_activity": (99, 99),
        "gpu_ecc_uncorrect_total": (0, 1),
        "gpu_violation_current_accumulated_counter": (1000, 31_000),
        f"gpu_violation_{hot}_accumulated": (0, 20_000),
    }
    labels = {"gpu_id": "3", "hostname": "n1", "instance": "10.0.0.1:5000"}
    result = [
        {"metric": {"__name__": name, **labels}, "values": [[T0, str(first)], [T0 + 30, str(second)]]}
        for name, (first, second) in series.items()
    ]
    read = text(tmp_path, json.dumps({"data": {"resultType": "matrix", "result": result}}))
    assert read.column("gpu_samples", "host", "clock_reasons") == [("n1", None), ("n1", 0x20)]
    assert read.one("events", "component", "code") == ("3", "ecc")


def test_the_reported_files():
    assert Read(shared("faults/files/amd-exporter.prom")).one("events", "component", "code") == (
        "3",
        "ecc_since_reset",
    )
    assert ("0000:05:00", "amdgpu_uncorrectable") in Read(shared("faults/files/amdgpu.log")).column(
        "events", "component", "code"
    )


@pytest.mark.parametrize(
    "line",
    [
        "0 uncorrectable hardware errors detected in umc block",
        "socket: 1, die: 1 0 uncorrectable hardware errors detected in umc block",
        "{4}socket: 1, die: 0, 3 uncorrectable hardware errors detected in total in umc block",
        "{4}socket: 1, die: 0, 7 new correctable hardware errors detected in xgmi_wafl block",
        "WARN: GPU is throttled, expect performance decrease. PPT.",
        "ring gfx_0.0.0 timeout, but soft recovered",
        "GPU reset(1) succeeded!",
        "RAS: optional ras ta ucode is not available",
        "XGMI: Add node 0, hive 0x1.",
    ],
)
def test_harmless_kernel_lines(line):
    assert match(f"amdgpu 0000:05:00.0: amdgpu: {line}") is None


def monitor(folder, *gpus):
    """Each is its power, its clock and its percentage of time held by heat."""
    rows = (
        f"{n} {watts} W 80 °C {clock} MHz 100 % {100 * (watts > 740)} % {hot} % {hot > 0}\n"
        for n, (watts, clock, hot) in enumerate(gpus)
    )
    written(folder, MONITOR + "".join(rows), "monitor.txt")


@pytest.mark.slow
def test_beside_a_log_one_look_finds_a_hot_gpu(tmp_path):
    log(tmp_path)
    monitor(tmp_path, (750, 1500, 0), (520, 800, 90), (750, 1450, 2), (750, 1560, 0))
    assert roots(why(tmp_path)) == [("gpu_throttle", "node01 GPU 0000:11:00")]


@pytest.mark.slow
@pytest.mark.parametrize(("watts", "status"), [(750, "healthy"), (250, "slow")])
def test_a_gpu_at_its_cap_beside_peers_that_wait_is_sound_and_one_that_draws_less_is_not(
    tmp_path, watts, status
):
    log(tmp_path)
    monitor(tmp_path, (305, 2106, 0), (watts, 1180, 3), (310, 2100, 0), (300, 2102, 0))
    assert why(tmp_path).status == status


@pytest.mark.slow
def test_one_gpu_that_waits_does_not_make_the_others_look_slow(tmp_path):
    log(tmp_path)
    monitor(tmp_path, (305, 2106, 0), (750, 1280, 3), (748, 1350, 0), (751, 1410, 0))
    assert why(tmp_path).status == "healthy"


@pytest.mark.slow
def test_a_loop_is_joined_to_the_jobs_gpus_by_the_list_beside_it(tmp_path):
    log(tmp_path, SLOWING, gpus=3)
    written(tmp_path, re.sub(r" nvmlDev \d", "", (tmp_path / "train.log").read_text()), "train.log")
    written(
        tmp_path,
        "gpu,gpu_bdf\n0,0000:05:00.0\n1,0000:10:00.0\n2,0000:11:00.0\n3,0000:12:00.0\n",
        "static.csv",
    )
    rows = (
        f"{T0 - age},{gpu},99,{900 if gpu == 2 and age < 160 else 2100}\n"
        for age in range(300, -1, -5)
        for gpu in range(4)
    )
    written(tmp_path, "timestamp,gpu,gfx,gfx_clk\n" + "".join(rows), "monitor.csv")
    verdict = why(tmp_path)
    assert roots(verdict) == [("gpu_throttle", "node01 GPU 0000:11:00")]
    assert "amd-smi" in verdict.findings[0].action


@pytest.mark.slow
def test_error_counts_alone_are_told(tmp_path):
    log(tmp_path)
    written(tmp_path, "GPU: 2\n    ECC:\n        TOTAL_UNCORRECTABLE_COUNT: 4\n", "ecc.txt")
    assert "ecc.txt shows uncorrectable memory errors" in why(tmp_path).model_dump_json()
