import contextlib
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.contrib.mac_control import MACControlClassBasedFlowControl
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q
from scapy.utils import wrpcap, wrpcapng

from fabriclens.formats.counters import Meter
from fabriclens.formats.packets.drop_reasons import DROP_REASONS
from fabriclens.formats.packets.pcap import read_pcap
from fabriclens.formats.packets.sflow import MalformedError, decode_datagram
from fabriclens.formats.packets.sflow_records import SflowReader
from fabriclens.formats.parsed import Origin
from fabriclens.model.errors import BadInputError
from fabriclens.recordings.batches import check_body
from tests.formats.datagrams import (
    NOT_AVAILABLE,
    counter_sample,
    datagram,
    drop_sample,
    ether,
    flow_sample,
    roce,
)
from tests.formats.reading import Read, cable, sample, text
from tests.support import FIXTURES, T0

WHOLE = datagram(
    flow_sample(roce()),
    flow_sample(roce(), expanded=True),
    counter_sample(1, 5, name=b"swp1"),
    drop_sample(roce()),
)
LLDP = bytes.fromhex("020704020000000001 040505 73777031 06020078 0a05 6c65616631 fe060080c20b0408 0000")
DAMAGE = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), max_size=6)


def damaged(data, changes):
    data = bytearray(data)
    for position, value in changes:
        data[position % len(data)] = value
    return bytes(data)


@given(
    st.integers(0, 2**24 - 1), st.integers(1, 2**30 - 2), st.integers(1, 2**31), st.booleans(), st.booleans()
)
def test_a_sampled_roce_packet_is_read_back(qp, index, rate, expanded, over_ipv6):
    tagged = ether() / Dot1Q(vlan=5) / IPv6(src="fd00::1", dst="fd00::2") / UDP(sport=49152, dport=4791)
    frame = tagged / BTH(dqpn=qp, icrc=0) if over_ipv6 else roce(dqpn=qp)
    reader = SflowReader()
    reader.add(datagram(*[flow_sample(frame, index, 2, rate, expanded=expanded)] * 2), T0)
    first, second = reader.take()[0]["flow_samples"]
    assert (first["dst_qp"], first["in_port"], first["bytes"], first["src_port"]) == (
        qp,
        str(index),
        4200 * rate,
        49152,
    )
    assert first["dst_ip"] == ("fd00::2" if over_ipv6 else "10.0.0.2")
    assert round(second["ts"] * 1e6) > round(first["ts"] * 1e6)


def test_a_datagram_cut_anywhere_is_counted_and_gives_nothing():
    reader = SflowReader()
    assert not any(reader.add(WHOLE[:length], T0) for length in range(len(WHOLE)))
    assert (reader.counts, reader.take()) == (
        {"malformed": len(WHOLE)},
        ({"flow_samples": [], "events": []}, []),
    )


@settings(max_examples=1000)
@given(DAMAGE)
def test_a_damaged_datagram_is_read_or_refused_and_nothing_else(changes):
    with contextlib.suppress(MalformedError):
        found = decode_datagram(damaged(WHOLE, changes))
        assert len(found.flows) + len(found.counters) + len(found.drops) <= 4


def test_counters_pauses_drops_and_restarts():
    reader = SflowReader()
    # Its counters are cleared before the third, and it restarts before the fifth.
    for ts, (sequence, sent, uptime_ms) in enumerate(
        [(7, 10, 10**6), (8, 30, 10**6), (1, 90, 10**6), (2, 95, 10**6), (3, 500, 5)]
    ):
        reader.add(datagram(counter_sample(sequence, sent, pauses=ts, name=b"swp1"), uptime_ms=uptime_ms), ts)
    reader.add(datagram(drop_sample(roce()), drop_sample(roce()), flow_sample(roce(), out=0x40000103)), 9)
    records, readings = reader.take()
    rows = [row for row in Meter().records(readings)["port_samples"] if "tx_bytes" in row]
    assert [(r["ts"], r["port"], r["tx_bytes"], r["pause_sent_frames"], r["gbps"]) for r in rows] == [
        (1, "swp1", 20, 1, 400),
        (3, "swp1", 5, 1, 400),
    ]
    assert not {"rx_packets", "pause_received_frames"} & rows[0].keys()
    assert [e["text"] for e in records["events"]] == [
        "2 reported: no buffer space, first from 10.0.0.1 to 10.0.0.2"
    ]
    assert [(f["in_port"], f["out_port"]) for f in records["flow_samples"]] == [("swp1", None)]


def test_drops_are_named_by_their_reason_and_their_trap(tmp_path):
    drops = [(262, ()), (285, (b"l3_drops", b"one")), (285, (b"group", b"another")), (366, ()), (999, ())]
    read = text(tmp_path, datagram(*(drop_sample(roce(), *drop) for drop in drops)))
    assert [said.partition(": ")[2].partition(", first")[0] for said in read.column("events", "text")] == [
        "larger than the MTU",
        "other layer 3 drop (one)",
        "other layer 3 drop (another)",
        "tc egress",
        "reason 999",
    ]
    assert DROP_REASONS.keys() == {*range(16), 33, 36, *range(256, 372)}


def test_host_sflows_swapped_pause_frames_blame_no_end(tmp_path):
    read = text(tmp_path, datagram(counter_sample(1, 5, pfc=(900, 0, *[NOT_AVAILABLE] * 3))))
    [port] = read.details["ports"].values()
    assert (port["tx_bytes"], [name for name in port if "pause" in name]) == (5, [])
    assert "host-sflow swaps their directions; add them to [[collect.gnmi]]" in read.notes[0]


def pause(at_s, quanta):
    frame = ether(dst="01:80:c2:00:00:01") / MACControlClassBasedFlowControl(
        c3_enabled=1, c3_pause_time=quanta, c4_pause_time=9
    )
    frame.time = 1000 + at_s
    return frame


def trouble():
    """The sequence numbers wrap, and two are sent again after a NAK."""
    data = [roce(opcode=7, psn=psn % 2**24, tos=3 if psn == 0 else 2) for psn in (-2, -1, 0, 1, 0, 1, 2)]
    back = [
        roce("10.0.0.2", "10.0.0.1", opcode=0x11) / AETH(syndrome=syndrome) for syndrome in (0x1F, 0x60, 0x21)
    ]
    cnp = roce("10.0.0.2", "10.0.0.1", opcode=0x81, becn=1)
    for frame in (frames := [*data, *back, cnp, ether(type=0x88CC) / LLDP]):
        frame.time = 1000
    return [*frames, pause(0, 65535), pause(100e-6, 0), pause(0.5, 1000)]


@pytest.mark.parametrize("write", [wrpcap, wrpcapng])
def test_a_capture_shows_each_flows_trouble_the_pauses_and_the_neighbour(tmp_path, write):
    write(str(tmp_path / "capture"), trouble())
    read = Read(tmp_path / "capture", host="n1", port="eth0", gbps=100)
    columns = ("packets", "retransmissions", "ecn_marked", "acks", "naks", "receiver_not_ready", "cnps")
    assert [tuple(map(flow.get, columns)) for flow in read.details["flows"]] == [
        (7, 2, 2, 0, 0, 0, 0),
        (4, 0, 0, 1, 1, 1, 1),
    ]
    [paused] = read.details["pauses"]
    assert (paused["priority"], paused["frames"], paused["resumes"]) == (3, 3, 1)
    assert paused["paused_s"] == pytest.approx(100e-6 + 1000 * 5.12e-9, rel=0.02)
    assert (read.cables(), read.details["neighbours"][0]["pfc_priorities"]) == (
        {cable("n1 eth0", "leaf1 swp1")},
        [3],
    )
    assert read.column("flow_samples", "device", "src_ip", "dst_qp") == [
        ("n1", "10.0.0.1", 17),
        ("n1", "10.0.0.2", 17),
    ]


@pytest.fixture(scope="module", params=[wrpcap, wrpcapng])
def capture(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("capture") / "capture"
    request.param(str(file), trouble())
    return file.read_bytes()


@settings(max_examples=200)
@given(DAMAGE, st.integers(4, 3000))
def test_a_damaged_capture_is_read_or_refused_and_nothing_else(capture, changes, length):
    with contextlib.suppress(BadInputError):
        parsed = read_pcap(io.BytesIO(damaged(capture, changes)[:length]), Origin(T0))
        batches, receipt = check_body(parsed.records)
        assert sum(len(batch.table) for batch in batches) + len(receipt.rejected) <= 12


def test_the_labs_captures(tmp_path):
    pmacct, ovs = (Read(FIXTURES / f"sflow/{name}.pcap") for name in ("pmacct", "ovs"))
    assert (len(pmacct.records["flow_samples"]), len(pmacct.details["agents"])) == (164, 3)
    assert set(pmacct.column("flow_samples", "out_port")) == {None}
    assert (
        len(ovs.records["flow_samples"]),
        ovs.skipped,
        ovs.column("flow_samples", "in_port", "out_port")[0],
    ) == (28, 0, ("p1", "p2"))
    pingpong, writes = (
        Read(FIXTURES / f"rdma/{name}.pcap").details["flows"] for name in ("pingpong", "write_bw")
    )
    assert [(f["dst_qp"], f["acks"], f["naks"], f["retransmissions"]) for f in pingpong] == [
        (0x11, 3, 0, 0)
    ] * 2
    assert ({f["dst_qp"] for f in writes}, sum(f["packets"] for f in writes)) == ({0x12, 0x13}, 60)
    assert text(tmp_path, WHOLE).format == "sflow"
    with pytest.raises(BadInputError, match="cut short"):
        text(tmp_path, WHOLE[:-3])


def test_samples_of_frames():
    [cnp] = sample("packets/rocev2-cnp-connectx4.pcap").details["flows"]
    columns = ("src_ip", "dst_ip", "dscp", "src_port", "dst_qp", "cnps", "ecn_marked", "bytes")
    assert tuple(map(cnp.get, columns)) == ("10.0.17.1", "10.0.18.1", 48, 0, 0x118, 1, 0, 74)
    flows = sample("packets/rocev1-write-ack.pcap").details["flows"]
    assert [(f["dst_qp"], f["opcodes"], f["requested_bytes"], f["acks"]) for f in flows] == [
        (0x10A, {"0x0a": 1}, 5, 0),
        (0x109, {"0x11": 1}, 0, 1),
    ]
    dcbx = sample("packets/lldp-dcbx-pfc.pcap").details
    assert (dcbx["packets"], dcbx["pauses"], [n["pfc_priorities"] for n in dcbx["neighbours"]]) == (
        {"lldp": 4},
        [],
        [[2, 4, 5]] * 2,
    )
    [leaf] = sample("packets/lldp-app-priority.pcap").details["neighbours"]
    assert (leaf["device"], leaf["port"], leaf["pfc_priorities"], leaf["ttl"]) == (
        "leaf0b",
        "leaf0b-eth10",
        [4],
        120,
    )
    cisco = sample("packets/lldp-and-cdp.pcap").details
    assert cisco["packets"] == {"lldp": 8, "other": 4}
    assert {n["port_id"]: n["port"] for n in cisco["neighbours"]} == {
        "Fa0/13": "Fa0/13",
        "Uplink to S1": "GigabitEthernet0/13",
    }


def test_samples_of_sflow():
    v6 = sample("packets/sflow-ipv6-agent-400g.pcap").details
    assert (
        v6["datagrams"],
        v6["counter_samples"],
        v6["flow_samples"],
        v6["ports"]["30::1:1:1 23001"]["gbps"],
    ) == (25, 48, 13, 400)
    assert list(v6["first_flow_samples"][0].values())[:3] == [1, 7001, None]
    mixed = sample("packets/sflow-expanded-counters.pcap")
    agents = [agent["address"] for agent in mixed.details["agents"]]
    assert (mixed.details["datagrams"], mixed.skipped, mixed.details["counter_samples"]) == (25, 5, 142 + 2)
    assert (len(set(agents)), len(agents)) == (6, 7)
    columns = ("device", "in_port", "out_port", "bytes")
    assert sample("packets/sflow-expanded-flow.pcap").one("flow_samples", *columns)[1:] == (
        "29001",
        "1285816721",
        126_000,
    )
    assert sample("packets/sflow-flow-vlan.bin").one("flow_samples", *columns) == (
        "10.243.62.190",
        "53",
        "52",
        124_000,
    )
    [(port, big)] = sample("packets/sflow-expanded-counter-big-ifindex.bin").details["ports"].items()
    assert (port.split()[1], big["gbps"], big["rx_bytes"]) == ("1258293248", 10, 59347538341644)
    drops = [
        sample(f"packets/sflow-drop-{name}.bin").details["first_drop_samples"]
        for name in ("egress-queue", "linux")
    ]
    assert [tuple(drop.values()) for [drop] in drops] == [
        (1, 2, 1, 42, ""),
        (2, None, 289, None, "NOT_SPECIFIED"),
    ]
