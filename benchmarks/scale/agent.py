"""The agent beside prometheus-node-exporter, on a made-up node with 8 GPUs, 8 NICs and a running job."""

import os
import subprocess
import time
from pathlib import Path

import httpx

from benchmarks.scale.processes import FABRICLENS, server, started
from benchmarks.scale.report import tell
from tests.collectors.conftest import Node
from tests.support import ROOT, free_port

INTERVAL_S, WARM_UP_POLLS, POLLS = 5, 12, 24
OTHER_PROCESSES = 1000
_COUNTERS = {
    "counters": "port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets port_xmit_wait "
    "port_xmit_discards "
    "port_rcv_errors symbol_error link_downed link_error_recovery local_link_integrity_errors VL15_dropped "
    "port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors "
    "port_rcv_constraint_errors excessive_buffer_overrun_errors unicast_xmit_packets unicast_rcv_packets "
    "multicast_xmit_packets multicast_rcv_packets",
    "hw_counters": "np_cnp_sent np_ecn_marked_roce_packets rp_cnp_handled rp_cnp_ignored out_of_buffer "
    "out_of_sequence packet_seq_err local_ack_timeout_err implied_nak_seq_err rnr_nak_retry_err "
    "duplicate_request "
    "roce_adp_retrans roce_slow_restart req_cqe_error resp_cqe_error rx_read_requests "
    "rx_write_requests lifespan",
}


def _node(root: Path) -> Node:
    root.mkdir()
    node = Node(root)
    for n in range(8):
        switch, nic = f"sys/devices/pci0000:{n}0/0000:{n}1:00.0", f"sys/class/infiniband/mlx5_{n}"
        card = node.write(f"{switch}/nic/current_link_speed", "32.0 GT/s PCIe").parent
        node.write(card / "current_link_width", 16)
        node.link(f"{nic}/device", card)
        node.link(f"sys/bus/pci/devices/0000:{n}2:00.0", node.write(f"{switch}/gpu/vendor", "").parent)
        files = {
            "state": "4: ACTIVE",
            "phys_state": "5: LinkUp",
            "rate": "400 Gb/sec (4X NDR)",
            "link_layer": "InfiniBand",
        }
        files |= {
            f"gids/{slot}": f"fe80:0000:0000:0000:0000:0000:0000:{0 if slot else n + 1:04}"
            for slot in range(16)
        }
        files |= {f"{kind}/{name}": 7 for kind, names in _COUNTERS.items() for name in names.split()}
        for name, value in files.items():
            node.write(f"{nic}/ports/1/{name}", f"{value}\n")
        for name in ("board_id", "fw_ver", "hca_type", "node_guid"):
            node.write(f"{nic}/{name}", "0000:0000:0000:0001\n")
        node.process(101 + n, RANK=n, output=node.write("train.log", ""))
    for pid in range(1000, 1000 + OTHER_PROCESSES):
        node.write(f"proc/{pid}/cgroup", "0::/\n")
    for resource in ("cpu", "io"):
        node.write(f"proc/pressure/{resource}", "some avg10=0.00 avg60=0.00 avg300=0.00 total=1\n")
    node.write("kmsg", "")
    source = ROOT / "tests/collectors/nvml_stand_in.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-DGPUS=8", "-o", root / "libnvidia-ml.so.1", source], check=True
    )
    return node


def agent(folder: Path) -> None:
    node, address = _node(folder / f"node-{os.getpid()}"), f"127.0.0.1:{free_port()}"
    root = node.root
    # LLDP and NCCL's RAS would ask this machine's own services.
    config = node.write(
        "agent.toml",
        f'state = "{root}/state"\n[agent]\nname = "n1"\nproc = "{root}/proc"\nsys = "{root}/sys"\n'
        f'kernel_log = "{root}/kmsg"\ndisable = ["lldp", "ras"]\n',
    )
    exporter = ("prometheus-node-exporter", f"--path.sysfs={root}/sys", f"--web.listen-address={address}")
    with (
        server(root / "data") as backend,
        started(
            *exporter, "--no-collector.systemd", log=root / "exporter.log", url=f"http://{address}/metrics"
        ) as theirs,
        started(
            *(*FABRICLENS, "agent", "--config", config, "--server", backend.url),
            log=root / "agent.log",
            env={"LD_LIBRARY_PATH": str(root)},
        ) as ours,
        httpx.Client(trust_env=False) as http,
    ):
        for poll in range(WARM_UP_POLLS + POLLS):
            if poll == WARM_UP_POLLS:
                before, began = (ours.cpu_s(), theirs.cpu_s()), time.monotonic()
            with (root / "train.log").open("a") as log:
                log.write(f"step {poll} | step time 2.01 s\n")
            scraped = http.get(f"{theirs.url}/metrics").text
            time.sleep(INTERVAL_S)
        own, other = (
            (p.cpu_s() - b) / (time.monotonic() - began) * 100
            for p, b in zip((ours, theirs), before, strict=True)
        )
        stored = {
            kind: http.get(f"{backend.url}/api/v1/records/{kind}").text
            for kind in ("port_samples", "gpu_samples")
        }
        if (
            not all("mlx5_7" in text for text in (scraped, stored["port_samples"]))
            or "0000:72:00" not in stored["gpu_samples"]
        ):
            raise AssertionError(f"the node was not read in full; see {root}/agent.log")
        tell("agent CPU", own, "% of a core", most=0.5)
        tell("agent memory, with its log reader", ours.peak_mb(), "MB", most=100)
        tell("node exporter CPU", other, "% of a core")
        tell("agent against it", own / other, "times", most=1)
