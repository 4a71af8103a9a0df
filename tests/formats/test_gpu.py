import pytest

from fabriclens.formats.gpu.pci import pci_name, pci_name_of_bus_id
from fabriclens.model.errors import BadInputError
from tests.formats.reading import sample, text
from tests.support import T0

SMI = """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><timestamp>Thu Jan  1 00:00:05 2026</timestamp>
<attached_gpus>2</attached_gpus>{}</nvidia_smi_log>"""
GPU = """<gpu id="00000000:{bus}:00.0"><uuid>GPU-{bus}</uuid><minor_number>{minor}</minor_number>
<pci><pci_gpu_link_info><pcie_gen><current_link_gen>5</current_link_gen></pcie_gen>
<link_widths><current_link_width>16x</current_link_width></link_widths></pci_gpu_link_info></pci>
<clocks_event_reasons><clocks_event_reason_sw_thermal_slowdown>{hot}</clocks_event_reason_sw_thermal_slowdown></clocks_event_reasons>
<utilization><gpu_util>{used}</gpu_util></utilization>
<module_power_readings><power_draw>900 W</power_draw></module_power_readings></gpu>"""


def test_one_address_in_three_spellings():
    assert {pci_name("00000000:9B:00.0"), pci_name("0000:9b:00"), pci_name_of_bus_id("9b000")} == {
        "0000:9b:00"
    }
    assert pci_name_of_bus_id("101000") == "0001:01:00"


def test_nvidia_smi_of_two_gpus(tmp_path):
    report = SMI.format(
        GPU.format(bus="1A", minor=1, hot="Active", used="97 %")
        + GPU.format(bus="9B", minor=0, hot="N/A", used="N/A")
    )
    read = text(tmp_path, report, host="n1")
    assert read.column("gpus", "gpu", "index", "minor", "uuid") == [
        ("0000:1a:00", 0, 1, "GPU-1A"),
        ("0000:9b:00", 1, 0, "GPU-9B"),
    ]
    assert read.column("gpu_samples", "ts", "utilization", "clock_reasons", "power_w", "pcie_gbps") == [
        (1767225605, 0.97, 0x20, None, 504.2),
        (1767225605, None, None, None, 504.2),
    ]
    with pytest.raises(BadInputError, match="cut short"):
        text(tmp_path, report[:-30])


def test_a_scrape_of_two_gpus_with_a_torn_line(tmp_path):
    lines = [
        "# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).",
        'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",pci_bus_id="00000000:1A:00.0",hostname="n1.example"} 50',
        'DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-b",Hostname="n1"} 2147483634',
        'DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{gpu="1",UUID="GPU-b",Hostname="n1"} 8',
        'DCGM_FI_DEV_SM_CLOCK{gpu="1",UU',
    ]
    read = text(tmp_path, "\n".join(lines))
    assert read.column("gpu_samples", "host", "gpu", "utilization", "clock_reasons") == [
        ("n1", "0000:1a:00", 0.5, None),
        ("n1", "GPU-b", None, 8),
    ]
    assert read.skipped == 1


@pytest.mark.parametrize(
    ("prefix", "host", "time"),
    [
        ("2026-01-01T00:00:05,000000+00:00 ", "unknown", 1767225605),
        ("Jan  1 00:00:05 n7 kernel: [12.5] ", "n7", 1767225605),
        ("Dec 31 23:59:59 n7 kernel: ", "n7", 1767225599),
        ("[  100.000000] ", "unknown", T0 - 50),
    ],
)
def test_an_xid_however_the_log_is_dated(tmp_path, prefix, host, time):
    read = text(
        tmp_path,
        f"{prefix}NVRM: Xid (PCI:0000:9b:00): 79, pid='<unknown>', "
        "GPU has fallen off the bus.\n[  150.000000] other\n",
    )
    assert read.one("events", "ts", "device", "kind", "component", "code") == (
        time,
        host,
        "xid",
        "0000:9b:00",
        "79",
    )


def test_affinity_where_columns_are_named_after_the_nics(tmp_path):
    read = text(
        tmp_path,
        "\tGPU0\tGPU1\tmlx5_0\tmlx5_1\tCPU Affinity\tNUMA Affinity\nGPU0\t X "
        "\tNV12\tSYS\tPXB\t0-9\t1\nGPU1\tNV12\t X\n",
    )
    assert (read.one("gpus", "index", "nic"), read.skipped) == ((0, "mlx5_1"), 1)


def test_samples_of_nvidia_smi():
    old, mig, new = (
        sample(f"gpu/smi-{name}.xml") for name in ("v11-a10g", "v12-a100-mig", "v13-event-counters")
    )
    assert [read.details["driver"] for read in (old, mig, new)] == ["515.105.01", "535.54.03", "595.84"]
    assert old.one("gpus", "model", "pci") == ("NVIDIA A10G", "0000:00:1e")
    assert (
        old.one("gpu_samples", "sm_clock_mhz", "clock_reasons"),
        old.details["gpus"][0]["max_sm_clock_mhz"],
    ) == ((210, 1), 1710)
    assert (
        mig.one("gpus", "minor"),
        mig.details["gpus"][0]["mig_devices"],
        mig.one("gpu_samples", "power_w"),
    ) == (1, 4, 67.03)
    assert new.one("gpu_samples", "power_w", "clock_reasons") == (8.81, 1)
    assert new.details["gpus"][0]["reason_totals_us"]["sw_power_cap"] == 4251825415


def test_sample_of_affinity():
    details = sample("gpu/topo-m-h200-8nic.txt").details
    assert (len(details["gpus"]), len(details["nics"])) == (8, 8)
    assert [(gpu["nics"], gpu["way_to_nics"], gpu["ways_to_gpus"]) for gpu in details["gpus"][:2]] == [
        (["rocep145s0", "rocep146s0"], "PIX", ["NV18"])
    ] * 2
    assert [gpu["numa_node"] for gpu in details["gpus"]] == [0] * 4 + [1] * 4


def test_samples_of_dcgm():
    mig, blank = sample("gpu/dcgm-a100-mig.prom"), sample("gpu/dcgm-blank-value.prom")
    assert mig.one("gpu_samples", "power_w", "sm_clock_mhz") == (409.692, 1215)
    [gpu] = mig.details["gpus"]
    assert [values["PROF_PIPE_TENSOR_ACTIVE"] for values in (gpu["values"], gpu["mig"]["13"])] == [
        0.929260,
        0.930433,
    ]
    [gpu] = blank.details["gpus"]
    assert (blank.one("gpu_samples", "sm_clock_mhz"), gpu["values"]["DEV_MEMORY_TEMP"], gpu["pod"]) == (
        139,
        None,
        None,
    )


def test_sample_of_xids():
    read = sample("gpu/dmesg-xid119.log")
    assert read.column("events", "code", "component") == [("119", "0000:9b:00")] * 5
    assert read.column("events", "ts")[0] == 1740327858
    assert read.one("gpus", "pci", "uuid") == ("0000:9b:00", "GPU-509665ad-b600-ac93-3616-d754b23d636d")


def test_an_old_switch_error_in_an_undated_log_is_as_old_as_the_uptime_says(tmp_path):
    read = text(
        tmp_path,
        "[  100.5] nvidia-nvswitch2: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n"
        "[ 7300.5] NVRM: Xid (PCI:0000:9b:00): 13, pid=1, Graphics Exception\n",
    )
    times = dict(read.column("events", "code", "ts"))
    assert times["13"] - times["nvswitch_fatal"] == pytest.approx(7200)
