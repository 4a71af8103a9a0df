import struct

import pytest

from fabriclens.collectors.base import AbsentError
from fabriclens.collectors.deltas import Deltas
from fabriclens.collectors.node.network.queue_pairs import QueuePairs
from fabriclens.collectors.node.network.rdma_ports import EthtoolStatistics, RdmaPorts, carries_rdma
from fabriclens.formats.rdma import nldev
from tests.formats.test_rdma import replies


def port(node, device, link_layer, **files):
    usual = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": link_layer}
    for name, value in (usual | files).items():
        node.write(f"sys/class/infiniband/{device}/ports/1/{name.replace('__', '/')}", value)


def ticking():
    return Deltas(iter(range(0, 100, 10)).__next__)


def test_absent_hardware_is_no_failure(node):
    for collector in (RdmaPorts(node.config), QueuePairs(node.config, node.processes)):
        with pytest.raises(AbsentError):
            collector.read(0)


def test_wrapped_saturated_and_unavailable_counters_are_no_spike_and_no_zero(node):
    ports = RdmaPorts(node.config, deltas=ticking())
    port(
        node,
        "mlx5_0",
        "InfiniBand",
        gids__0="fe80:0000:0000:0000:a088:c203:0001:0002",
        counters__port_xmit_data=100,
        counters__link_downed=255,
        counters__port_rcv_data="N/A (no PMA)",
        counters__port_xmit_wait=2**32 - 9,
        hw_counters__packet_seq_err=2**32 - 2,
        hw_counters__np_cnp_sent=5,
    )
    node.write("sys/class/infiniband/mlx5_0/device/current_link_speed", "16.0 GT/s PCIe")
    node.write("sys/class/infiniband/mlx5_0/device/current_link_width", 8)
    assert ports.read(0).records["port_samples"] == []
    port(
        node,
        "mlx5_0",
        "InfiniBand",
        counters__port_xmit_data=350,
        counters__port_xmit_wait=2**32 - 1,
        hw_counters__packet_seq_err=3,
    )
    reading = ports.read(10)
    assert reading.records["port_samples"] == [
        {
            "ts": 10,
            "interval_s": 10,
            "device": "n1",
            "port": "mlx5_0",
            "tx_bytes": 1000,
            "cnp_sent": 0,
            "gbps": 400,
            "pcie_gbps": 126,
        }
    ]
    assert reading.records["ports"] == [
        {"device": "n1", "port": "mlx5_0", "parent": None, "guid": "0xa088c20300010002"}
    ]
    assert "mlx5_0 link_downed" in reading.limits[0]


def test_efa_counts_for_the_whole_device_and_a_port_that_is_down_has_no_speed(node):
    ports = RdmaPorts(node.config, deltas=ticking())
    port(node, "efa_0", "Unspecified", state="1: DOWN")
    for total in (5, 12):
        node.write("sys/class/infiniband/efa_0/hw_counters/tx_bytes", total)
        rows = ports.read(0).records["port_samples"]
    assert [(row["port"], row["tx_bytes"], row["gbps"]) for row in rows] == [("efa_0", 7, 0)]


def test_roce_goes_by_its_interface_and_a_bond_by_its_members(node):
    polls = iter([0] * 3 + [1] * 3)

    def statistics(netdev):
        n = next(polls)
        return {
            "tx_bytes_phy": 900 * n,
            "tx_prio3_bytes": 900 * n,
            "rx_prio3_pause": n,
            "rx_prio3_pause_duration": 8_000_000 * n,
            "rx_prio4_pause_duration": 8_000_000 * n,
        }

    ports = RdmaPorts(node.config, statistics, ticking())
    node.write("sys/class/net/eth0/mtu", 4200)
    node.write("sys/class/net/bond0/bonding/slaves", "eth1 eth2")
    for n in (0, 1):
        port(
            node,
            "mlx5_0",
            "Ethernet",
            gid_attrs__ndevs__0="eth0",
            counters__port_xmit_data=n,
            counters__port_xmit_wait=0,
            hw_counters__rp_cnp_handled=7 * n,
        )
        port(node, "mlx5_bond_0", "Ethernet", gid_attrs__ndevs__0="bond0", counters__port_xmit_data=50 * n)
        rows = {row["port"]: row for row in ports.read(0).records["port_samples"]}
    assert {name: row["tx_bytes"] for name, row in rows.items()} == {
        "eth0": 900,
        "bond0": 200,
        "eth1": 900,
        "eth2": 900,
    }
    assert [
        rows["eth0"].get(name)
        for name in ("cnp_received", "pause_received_s", "mtu", "pfc_mask", "unpaused_bytes", "xmit_wait")
    ] == [7, 10, 4200, 8, 0, None]


def test_every_member_of_an_rdma_bond_carries_rdma(node):
    node.write("sys/class/net/bond0/bonding/slaves", "eth1 eth2")
    node.write("sys/class/net/eth1/device/infiniband/mlx5_bond_0", "")
    node.link("sys/class/net/eth2/master", "../bond0")
    assert [carries_rdma(node.config.sys, name) for name in ("bond0", "eth1", "eth2", "eno1")] == [
        True,
        True,
        True,
        False,
    ]


def test_an_interface_without_statistics_has_none():
    assert EthtoolStatistics()("lo") == EthtoolStatistics()("no-such-port") == {}


def attribute(kind, *parts):
    body = b"".join(struct.pack("=I", part) if isinstance(part, int) else part for part in parts)
    return struct.pack("=HH", 4 + len(body), kind) + body + b"\0" * (-len(body) % 4)


def test_queue_pairs_get_their_job_rank_and_counters(node):
    totals = iter((10, 14))

    def dump(command, _):
        if command == nldev.GET_STATISTICS:
            counter = attribute(81, attribute(82, b"packet_seq_err\0"), attribute(83, next(totals), 0))
            bound = attribute(19, attribute(20, attribute(21, 18)))
            return [
                {
                    2: b"rxe0\0",
                    77: attribute(
                        78,
                        attribute(3, 1),
                        attribute(79, 4),
                        attribute(28, 169),
                        bound,
                        attribute(80, counter),
                    ),
                }
            ]
        if command == nldev.GET_CONNECTION_IDS:
            raise OSError(95, "not supported")
        return replies("GET")[:1] if command == nldev.GET_DEVICES else replies("RES_QP_GET")

    port(node, "rxe0", "Ethernet")
    node.process(169, SLURM_PROCID=3)
    pairs = QueuePairs(node.config, node.processes, dump, ticking())
    pairs.read(0)
    records = pairs.read(10).records
    assert [(row["job"], row["rank"], row["qp"], row["transport"]) for row in records["queue_pairs"]] == [
        ("7", 3, qp, "roce") for qp in (18, 19)
    ]
    assert records["placements"][0] == {"job": "7", "step": "0", "rank": 3, "host": "n1", "nic": "rxe0"}
    assert [(row["counter"], row["qp"], row["retransmits"]) for row in records["qp_samples"]] == [(4, 18, 4)]
