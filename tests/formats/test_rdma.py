import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabriclens.formats.parsed import Origin
from fabriclens.formats.rdma import ethtool, nldev
from fabriclens.formats.rdma.counters import RDMA
from fabriclens.formats.rdma.growth import growths
from tests.formats.reading import Read, sample, text
from tests.support import FIXTURES

LAB = FIXTURES / "rdma"
CAPTURED = {call["name"]: call for call in json.loads((LAB / "rdma-netlink.json").read_text())}


def replies(name):
    return list(nldev.replies(map(bytes.fromhex, CAPTURED[name]["replies"])))


def test_netlink_as_a_real_kernel_answers():
    assert nldev.request(nldev.GET_DEVICES, {}).hex() == CAPTURED["GET"]["request"]
    assert (
        nldev.request(nldev.GET_QUEUE_PAIRS, {nldev.DEVICE_INDEX: 0}).hex()
        == CAPTURED["RES_QP_GET"]["request"]
    )
    assert list(map(nldev.device_index, replies("GET"))) == [0, 1]
    assert nldev.queue_pairs(*replies("RES_QP_GET")) == [
        nldev.QueuePair("rxe0", 1, qp, qp, "RTR", 169) for qp in (18, 19)
    ]
    statistics = next(nldev.replies(map(bytes.fromhex, CAPTURED["STAT_GET"]["replies"])))
    assert nldev.counters(statistics)["sent_pkts"] == 6112


def test_a_cut_or_refused_dump_is_no_empty_list():
    with pytest.raises(OSError, match="cut short"):
        list(nldev.replies([bytes.fromhex(CAPTURED["GET"]["replies"][0])]))
    with pytest.raises(PermissionError):
        list(nldev.replies([struct.pack("=IHHIIi", 20, 2, 0, 1, 0, -1)]))


@given(st.integers(16, 260), st.binary(max_size=12))
def test_a_damaged_reply_gives_no_more_than_it_held(at, damage):
    message, done = map(bytes.fromhex, CAPTURED["RES_QP_GET"]["replies"])
    for reply in nldev.replies([(message[:at] + damage + message[at + len(damage) :])[: len(message)], done]):
        assert len(nldev.queue_pairs(reply)) <= 3


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        (
            {"tx_bytes": 9, "rx_drops": 2, "retrans_pkts": 3, "send_bytes": 1},
            {"tx_bytes": 9, "rx_discards": 2, "retransmits": 3},
        ),
        (
            {"to_retransmits": 1, "seq_err_naks_rcvd": 2, "rx_cnp_pkts": 5},
            {"retransmits": 3, "ack_timeouts": 1, "cnp_received": 5},
        ),
        ({"ip4OutOctets": 7, "ip6OutOctets": 1, "cnpIgnored": 4}, {"tx_bytes": 8, "cnp_ignored": 4}),
        ({"port_xmit_data": 10, "tx_bytes": 1, "out_of_buffer": 5}, {"tx_bytes": 40}),
    ],
    ids=["efa", "bnxt_re", "irdma", "mlx5"],
)
def test_each_drivers_names(counters, expected):
    assert RDMA.columns(counters, counters) == expected


def test_a_sum_with_an_unknown_part_is_never_zero():
    present = ["symbol_error", "port_rcv_errors"]
    assert [RDMA.columns(present, {"port_rcv_errors": amount}) for amount in (0, 3)] == [{}, {"rx_errors": 3}]


def test_the_rdma_tool():
    assert Read(LAB / "rdma-res-qp.json").column("queue_pairs", "nic", "qp", "peer_qp", "pid", "state") == [
        (nic, qp, qp, pid, state)
        for nic, pid, state in (("rxe0", 169, "RTR"), ("rxe1", 172, "RTS"))
        for qp in (18, 19)
    ]
    assert Read(LAB / "rdma-res-cm_id.json").one("queue_pairs", "qp", "ip", "peer_ip", nic="rxe1") == (
        20,
        "10.80.0.2",
        "10.80.0.1",
    )
    assert Read(LAB / "rdma-link.json").column("ports", "port", "parent") == [("rxe0", "va"), ("rxe1", "vb")]
    assert Read(LAB / "rdma-statistic.json").details["rows"][1]["totals"]["retransmits"] == 13
    assert [row["pid"] for row in Read(LAB / "rdma-res-mr.json").details["rows"]] == [169, 172]


def test_the_rdma_tool_as_text(tmp_path):
    lines = (
        "link mlx5_0/- lqpn 1 type GSI state RTS comm [ib_core]\nlink mlx4_0/2 lqpn 813 rqpn 814 "
        "type RC state RTS pid 77 comm python\nlin"
    )
    read = text(tmp_path, lines)
    assert (read.one("queue_pairs", "nic", "qp", "peer_qp", "pid"), read.skipped) == (
        ("mlx4_0/2", 813, 814, 77),
        1,
    )


def test_sysfs_as_grep_prints_it():
    read = Read(LAB / "sysfs-rxe0.txt", host="n1")
    assert (read.one("ports", "port", "parent"), read.one("addresses", "port", "ip")) == (
        ("rxe0", "va"),
        ("va", "10.80.0.1"),
    )
    assert read.details["ports"][0]["totals"] == {
        "tx_packets": 7784,
        "rx_packets": 30842,
        "retransmits": 0,
        "unresponsive_peers": 0,
        "link_downs": 0,
    }


def test_ethtool_of_mlx5(tmp_path):
    counters = {
        "rx_bytes": 5,
        "rx_bytes_phy": 900,
        "tx_prio0_bytes": 70,
        "tx_prio3_bytes": 30,
        "rx_prio3_pause": 4,
    }
    counters |= {
        "rx_prio3_pause_duration": 2_500_000,
        "rx_prio3_pause_transition": 2,
        "rx_crc_errors_phy": 6,
        "rx_corrected_bits_phy": 8,
    }
    read = text(
        tmp_path,
        "NIC statistics:\n"
        + "".join(f"     {name}: {value}\n" for name, value in counters.items())
        + "  tx_pr",
    )
    assert read.skipped == 1
    assert read.details["totals"] == {
        "rx_bytes": 900,
        "pause_received_frames": 4,
        "pause_received_s": 2.5,
        "rx_errors": 6,
        "fec_corrected": 8,
        "pfc_mask": 8,
        "priority": 0,
        "unpaused_bytes": 70,
    }


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (
            "[0]: rx_discards: 9,rxq0: rx_bytes: 8,"
            "rx_total_frames: 3,rx_bytes: 900,tx_bytes: 70,rx_pause_frames: 1,"
            "rx_pfc_frames: 2,pfc_pri3_tx_duration_us: 500000,pfc_pri5_tx_duration_us: 250000,"
            "pfc_pri3_tx_transitions: 8,link_down_events: 1,rx_stat_discard: 4",
            {"rx_packets": 3, "rx_bytes": 900, "tx_bytes": 70, "pause_received_frames": 3}
            | {"pause_sent_s": 0.75, "link_downs": 1, "rx_discards": 4},
        ),
        (
            "rx_bytes: 5,rx_unicast: 1,rx_bytes.nic: 900,rx_unicast.nic: 6,rx_broadcast.nic: 1,"
            "link_xoff_tx.nic: 2,tx_priority_3_xoff.nic: 3,tx_priority_3_xon.nic: 3,rx_dropped.nic: 4",
            {"rx_bytes": 900, "rx_packets": 7, "pause_sent_frames": 5, "rx_discards": 4},
        ),
        (
            "rx_pause_ctrl_phy: 4,rx_prio3_pause: 4,tx_pause_ctrl_phy: 2,rx_discards_phy: 7,"
            "rx_prio3_discards: 7",
            {"pause_received_frames": 4, "pause_sent_frames": 2, "rx_discards": 7},
        ),
        (
            "rx_bytes: 5,veb.rx_bytes: 6,port.rx_bytes: 900,port.rx_crc_errors: 2,port.link_xoff_rx: 3",
            {"rx_bytes": 900, "rx_errors": 2, "pause_received_frames": 3},
        ),
        ("rx_pci_signal_integrity: 1,tx_pci_signal_integrity: 9", {}),
    ],
    ids=["bnxt_en", "ice", "mlx5", "i40e", "none that we use"],
)
@pytest.mark.parametrize("title", ["NIC statistics:\n", ""], ids=["whole", "through grep"])
def test_ethtool_of_each_driver(tmp_path, title, printed, expected):
    read = text(tmp_path, title + "".join(f"     {line}\n" for line in printed.split(",")))
    assert (read.details["totals"], read.skipped) == (expected, 0)


def test_two_interfaces_in_one_capture_are_not_two_readings_of_one(tmp_path):
    capture = "".join(
        f"# ethtool -S {port} | grep crc\n     rx_crc_errors_phy: {errors}\n"
        for port, errors in (("eth0", 0), ("eth1", 900), ("eth0", 2))
    )
    parsed = ethtool.read_ethtool(capture + "# ethtool -S eth1 | grep pause\n rx_prio3_pause: 4\n", Origin(0))
    assert parsed.details["other_ports"][0]["totals"] == {"rx_errors": 900, "pause_received_frames": 4}
    assert text(tmp_path, capture).details["other_ports"][0]["port"] == "eth1"
    grown = growths([parsed])
    assert {port.port: port.amounts for port in grown} == {"eth0": {"rx_errors": 2}, "eth1": {}}


@pytest.mark.parametrize(
    "printed",
    [
        "link irdma0/1 ip4InOctets 7 RNR sent 9 Nak Sequence Error 8 RTO 2 CRC errors 3 \n",
        "link irdma0/1 \n    ip4InOctets 7 \n    RNR sent 9 \n    RTO 2 \n    CRC errors 3 \n",
        "".join(
            f"irdma0/ports/1/hw_counters/{line}\n" for line in ("ip4InOctets:7", "RTO:2", "CRC errors:3")
        ),
    ],
    ids=["rdma statistic", "rdma -p statistic", "sysfs"],
)
def test_irdmas_names_with_spaces(tmp_path, printed):
    read = text(tmp_path, printed)
    [port] = read.details.get("rows") or read.details["ports"]
    assert (port["totals"], read.skipped) == ({"rx_bytes": 7, "ack_timeouts": 2, "rx_errors": 3}, 0)


def ports(name):
    return {port["nic"]: port for port in sample(f"rdma/{name}").details["ports"]}


def test_samples_of_sysfs():
    first, second, bond = ports("sysfs-h100-cx7").values()
    assert (first["link_layer"], first["state"], first["gbps"], first["totals"]["tx_bytes"]) == (
        "InfiniBand",
        "ACTIVE",
        400,
        921770677727356,
    )
    assert "excessive_buffer_overrun_errors" in first["saturated_or_unavailable"]
    assert "link_downed" in second["saturated_or_unavailable"]
    assert "link_downs" not in second["totals"]
    assert (bond["nic"], bond["link_layer"], bond["gbps"], "lifespan" in first["counters"]) == (
        "mlx5_bond_0",
        "Ethernet",
        200,
        False,
    )
    mixed = ports("sysfs-mixed-hcas")
    assert list(mixed) == ["hfi1_0", "mlx4_0", "mlx4_0/2", "mlx5_0"]
    assert [mixed[nic]["totals"]["xmit_wait"] for nic in ("mlx4_0", "mlx4_0/2")] == [3599, 3846]
    assert (mixed["mlx5_0"]["gbps"], mixed["mlx5_0"]["totals"]["tx_bytes"]) == (25, 4 * 2880761508848)
    assert [port["counters"].get("packet_seq_err") for port in mixed.values()] == [None, None, None, 1]


def test_samples_of_ionic():
    rows = sample("rdma/rdma-statistic-ionic-mlx5.json").details["rows"]
    assert [len(row["counters"]) for row in rows] == [54] * 8 + [29] * 4
    assert all("retransmits" in row["totals"] for row in rows)
    links = sample("rdma/rdma-link-ionic.json")
    assert [(row["state"], row["physical_state"]) for row in links.details["rows"]] == [
        ("ACTIVE", "LINK_UP")
    ] * 4
    assert links.column("ports", "port", "parent")[::2] == [("ionic_0", "benic8p1"), ("ionic_2", "benic5p1")]
    details = sample("rdma/ethtool-S-ionic.txt").details
    assert (
        len(details["counters"]),
        details["totals"]["pause_received_frames"],
        details["totals"]["pause_sent_s"],
    ) == (607, 0, 0)


def test_a_row_without_a_device_is_skipped(tmp_path):
    rows = [{"ifname": name, "port": 1, "physical_state": "LINK_UP"} for name in ("rxe0", None)]
    read = text(tmp_path, json.dumps(rows))
    assert (read.column("ports", "port"), read.skipped) == (["rxe0"], 1)
