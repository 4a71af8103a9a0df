"""The real pynvml module against a stand-in library; dcgm-exporter and the kernel log."""

import ctypes
import http.server
import subprocess
import threading
from pathlib import Path

import pynvml
import pytest

from fabriclens.collectors.base import AbsentError
from fabriclens.collectors.node.gpu.collector import Gpus
from fabriclens.collectors.node.gpu.dcgm import DcgmExporter
from fabriclens.collectors.node.gpu.xids import Xids
from fabriclens.model.errors import UnavailableError
from tests.requirements import need

FIRST, SECOND = "0000:1a:00", "0000:9b:00"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Gives the library's variable of a name."""
    need("cc")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "nvml.so", Path(__file__).with_name("nvml_stand_in.c")],
        check=True,
    )
    library = ctypes.CDLL(str(tmp_path / "nvml.so"))
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return lambda name: ctypes.c_int.in_dll(library, name)


def test_samples_identities_ranks_and_nics_and_no_handle_stays_open(node, driver):
    node.process(102, RANK=5)
    switch = "sys/devices/pci0000:15/0000:15:01.0/0000:16:00.0"
    for link, device in (
        (f"bus/pci/devices/{FIRST}.0", f"{switch}/0000:17:00.0/{FIRST}.0"),
        ("class/infiniband/mlx5_0/device", f"{switch}/0000:17:01.0/0000:1b:00.0"),
        ("class/infiniband/mlx5_1/device", "sys/devices/pci0000:15/0000:15:02.0/0000:20:00.0"),
    ):
        node.link(f"sys/{link}", node.write(f"{device}/vendor", "").parent)
    records = Gpus(node.config, node.processes).read(5).records
    assert [[row[name] for name in ("gpu", "index", "minor", "uuid", "nic")] for row in records["gpus"]] == [
        [FIRST, 0, 1, "GPU-1", "mlx5_0"],
        [SECOND, 1, 0, "GPU-2", None],
    ]
    measures = (
        "utilization",
        "sm_clock_mhz",
        "temperature_c",
        "power_w",
        "clock_reasons",
        "pcie_gbps",
        "nvlinks_up",
    )
    assert [[row[name] for name in measures] for row in records["gpu_samples"]] == [
        [0.97, 1980, 61, 612.5, 4, 504.2, 4],
        [None, 990, 61, 612.5, 0x40, 252.1, None],
    ]
    assert records["placements"] == [{"job": "7", "step": "0", "rank": 5, "host": "n1", "gpu": SECOND}]
    assert driver("sessions").value == 0


def test_faults_between_two_polls(node, driver):
    driver("ecc_errors").value = 3
    gpus = Gpus(node.config, node.processes)
    assert gpus.read(0).records["events"] == gpus.read(5).records["events"] == []
    for name, value in (("ecc_errors", 5), ("links_down", 1), ("second_is_lost", 1)):
        driver(name).value = value
    reading = gpus.read(10)
    assert [(row["component"], row["code"]) for row in reading.records["events"]] == [
        (FIRST, "ecc"),
        (FIRST, "nvlink"),
        (SECOND, "lost"),
    ]
    assert ([row["ecc_errors"] for row in reading.records["gpu_samples"]], reading.complete) == ([2], set())
    driver("ecc_errors").value = 0
    after_reset = gpus.read(15).records
    assert (after_reset["events"], after_reset["gpu_samples"][0]["ecc_errors"], driver("sessions").value) == (
        [],
        None,
        0,
    )


def test_no_driver_is_no_failure(node, driver):
    driver("no_driver").value = 1
    for collector in (Gpus(node.config, node.processes), Xids(node.config)):
        with pytest.raises(AbsentError):
            collector.read(0)


def test_only_new_xids_are_reported_and_each_once_per_poll(node):
    node.write("proc/driver/nvidia/version", "")
    line = "4,{0},5000,-;NVRM: Xid (PCI:0000:9b:00): {0}, pid=1, text\n"
    log, xids = node.write("kmsg", line.format(48)), Xids(node.config)
    assert xids.read(0).records["events"] == []
    with log.open("a") as opened:
        opened.write(line.format(79) * 500 + "6,1,1,-;other\n" + line.format(45))
    assert [(row["ts"], row["component"], row["code"]) for row in xids.read(5).records["events"]] == [
        (5, SECOND, "79"),
        (5, SECOND, "45"),
    ]


def test_dcgms_last_xid_is_news_only_when_it_changes(node):
    scrapes = iter(
        [
            *(
                f'DCGM_FI_DEV_XID_ERRORS{{gpu="0",UUID="GPU-a",Hostname="pod-1"}} {code}'
                for code in (48, 48, 79)
            ),
            "<html>",
        ]
    )

    class Exporter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(next(scrapes).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Exporter) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        dcgm = DcgmExporter(
            node.config.model_copy(update={"dcgm_url": f"http://127.0.0.1:{server.server_port}/metrics"})
        )
        events = [[(row["device"], row["code"]) for row in dcgm.read(0).records["events"]] for _ in range(3)]
        with pytest.raises(UnavailableError, match="no DCGM metrics"):
            dcgm.read(0)
        server.shutdown()
    assert events == [[], [], [("n1", "79")]]
