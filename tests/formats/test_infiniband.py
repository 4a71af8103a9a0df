import re
from collections import Counter

import pytest

from fabriclens.formats.infiniband.subnet import adapter_name, switch_name
from fabriclens.model.errors import BadInputError
from tests.formats.reading import Read, cable, sample, text, written
from tests.support import FIXTURES, shared

LAB = FIXTURES / "ib"


def test_the_lab_reads_the_same_through_each_tool():
    found, listed = Read(LAB / "ibnetdiscover.txt"), Read(LAB / "iblinkinfo.txt")
    assert (found.format, len(found.cables()), found.skipped) == ("ibnetdiscover", 24, 0)
    assert found.cables() == listed.cables()
    assert found.cables() - Read(LAB / "ibnetdiscover-link-down.txt").cables() == {
        cable("leaf00 5", "spine00 1")
    }
    assert found.one("ports", "port", "guid", device="node0012") == ("mlx5_0", "0x0000000000100019")
    assert set(found.column("links", "gbps")) == set(listed.column("links", "gbps")) == {8}
    assert (
        Read(LAB / "dump_fts.txt").one(
            "routes", "out_port", device="leaf03", destination="0x0000000000100001"
        )
        == "5"
    )
    assert Read(LAB / "ibqueryerrors.txt").details["ports"][0]["totals"] == {
        "rx_errors": 123,
        "xmit_wait": 99999,
    }


def test_a_pasted_or_torn_listing_keeps_what_is_whole(tmp_path):
    whole = (LAB / "ibnetdiscover.txt").read_text()
    pasted = "ibwarn: [1] sim_connect: attached\n" + whole.replace("\t", " ").replace("\n", "\r\n")
    assert text(tmp_path, pasted).cables() == Read(LAB / "ibnetdiscover.txt").cables()
    torn = text(tmp_path, whole[: whole.index('"spine01"')])
    assert (len(torn.cables()), torn.skipped) == (5, 1)
    assert cable("leaf03 1", "node0012 mlx5_0") in torn.cables()
    assert "cut short" in text(tmp_path, (LAB / "dump_fts.txt").read_text()[:900]).notes[0]


def test_nodes_that_share_a_description_go_by_their_guids(tmp_path):
    twins = (
        (LAB / "ibnetdiscover.txt").read_text().replace("leaf02", "leaf03").replace("node0001", "node0000")
    )
    read = text(tmp_path, twins)
    assert (len(read.cables()), len(read.records["devices"]), read.details["unnamed_adapters"]) == (24, 22, 2)
    assert not {"leaf03", "node0000"} & set(read.column("devices", "device"))


def test_a_node_that_did_not_answer_is_named_and_counted(tmp_path):
    listing = (LAB / "ibqueryerrors.txt").read_text() + "##          2 PMA query failures\n"
    warnings = (
        "./libibnetdisc/query_smp.c:186; umad (DR path slid 0; dlid 0; 0,1,9 Attr 0x11:0) bad status 110; x\n"
        "ibwarn: [7] query_cap_mask: classportinfo query failed on n9 mlx5_0, Lid 44 port 1\n"
        "ibwarn: [7] print_errors: IB_GSI_PORT_COUNTERS query failed on n9 mlx5_0, Lid 44 port 1\n"
    )
    read = text(tmp_path, warnings + listing)
    assert (read.details["unanswered"], read.skipped) == (["n9 mlx5_0"], 2)
    assert "n9 mlx5_0 did not answer, so the counters there are unknown." in read.notes
    assert "route 0,1,9" in text(tmp_path, warnings + (LAB / "ibnetdiscover.txt").read_text()).notes[-1]
    assert "2 of the queries failed" in text(tmp_path, listing).notes[0]


DATABASE = (FIXTURES / "made-up/ibdiagnet2.db_csv").read_text()


def test_ibdiagnets_cables_and_counters(tmp_path):
    read = text(tmp_path, DATABASE)
    assert read.column("links", "port", "peer_device", "gbps", "medium")[:3] == [
        ("1", "n1", 400, None),
        ("2", "n2", 200, None),
        ("3", 'spine, "old"', 40, None),
    ]
    assert len(read.column("links", "port", medium="internal")) == read.details["uncabled_ports"] == 1
    assert read.one("devices", "load_balancing", "observed", device="leaf1") == ("adaptive", 1_779_999_600)
    assert read.one("ports", "port", "guid", device="n1") == ("mlx5_0", "0x0000000000000011")
    assert [port["totals"] for port in read.details["ports"][:2]] == [
        {"tx_bytes": 4 * 2**33, "xmit_wait": 2**32 + 5, "rx_errors": 70_000, "link_downs": 2, "gbps": 400},
        {"tx_bytes": 4 * 4096, "xmit_wait": 12, "rx_errors": 3, "gbps": 40},
    ]
    padded = "".join(
        line + "," * (20 - line.count(",")) + "\n" for line in DATABASE.replace("spine,", "").split("\n")
    )
    assert text(tmp_path, padded).details["ports"][0] == read.details["ports"][0]


def test_two_runs_of_ibdiagnet_give_samples_by_their_own_times(tmp_path):
    later = DATABASE.replace("22:20:00", "22:21:00").replace("11170", "11180")
    read = Read(written(tmp_path, later, "a"), written(tmp_path, DATABASE, "b"))
    assert read.one("port_samples", "interval_s", "rx_errors", "tx_bytes", device="leaf1") == (60, 16, 0)
    with pytest.raises(BadInputError, match="several runs"):
        text(tmp_path, DATABASE + later)


def test_ibdiagnets_tables_cut_short_torn_or_alone(tmp_path):
    cut = text(tmp_path, DATABASE[: DATABASE.index("b0,7\n")].replace("0x0000000000000020,1\n", "0x\n"))
    assert (len(cut.cables()), cut.skipped, cut.notes) == (1, 1, ["Its table LINKS is cut short."])
    alone = text(tmp_path, DATABASE[DATABASE.index("START_PM_INFO") :]).details["ports"][0]
    assert (alone["device"], alone["totals"]["link_downs"]) == ("0x00000000000000a0", 2)


def test_errors_that_a_device_does_not_extend_are_unknown_and_not_zero(tmp_path):
    printed = (LAB / "perfquery-x.txt").read_text() + "SymbolErrorCounter:..0\nPortXmitWait:..0\n"
    for mask, known in (("0x0000000", set()), ("0x0000002", {"rx_errors", "xmit_wait"})):
        [port] = text(tmp_path, printed.replace("0x0000000", mask)).details["ports"]
        assert port["totals"].keys() & {"rx_errors", "xmit_wait", "tx_bytes"} == known | {"tx_bytes"}


def test_a_ports_further_lids_are_no_torn_rows(tmp_path):
    table = (LAB / "dump_fts.txt").read_text()
    further = "0x0021 006 : (path #2 out of 2: portguid 0x0000000000100001)\n0x0002 "
    read = text(tmp_path, table.replace("0x0002 ", further))
    assert (read.records, read.skipped) == (text(tmp_path, table).records, 0)


def test_one_switchs_links_and_older_names_of_counters(tmp_path):
    listing = (LAB / "iblinkinfo.txt").read_text().replace("spine00", "MF0;spine00:MQM8700/U1")
    [leaf] = [
        block for block in re.split(r"(?m)^(?=\S)", listing) if block.partition("\n")[0].endswith("leaf00:")
    ]
    read = text(tmp_path, leaf)
    assert read.cables() < Read(LAB / "iblinkinfo.txt").cables()
    assert (len(read.cables()), read.skipped, read.one("devices", "guid", device="spine00")) == (5, 1, None)
    [port] = text(tmp_path, "# Port counters: Lid 9 port 1\nSymbolErrors:..7\nXmtData:..5\n").details["ports"]
    assert port["totals"] == {"tx_bytes": 20, "rx_errors": 7}


def test_descriptions():
    switches = ("MF0;sw1:MQM8700/U1", "MF0;big:MCS8500/L01/U2", " leaf # 1 ", "Quantum Mellanox Technologies")
    assert list(map(switch_name, switches)) == ["sw1", "big/L01/U2", "leaf # 1", None]
    adapters = ("n1.example.org HCA-2 ", "localhost mlx5_0", "MT4129 ConnectX7   Mellanox Technologies")
    assert list(map(adapter_name, adapters)) == [("n1", "HCA-2"), None, None]


def test_two_readings_of_a_port_give_a_sample_in_bytes(tmp_path):
    before = (LAB / "perfquery-x.txt").read_text()
    later = written(tmp_path, before.replace("123456836604", "123456837604"), "b", age_s=0)
    read = Read(later, written(tmp_path, before, "a", age_s=10), host="leaf00")
    assert read.one("port_samples", "device", "port", "interval_s", "tx_bytes", "rx_bytes") == (
        "leaf00",
        "5",
        10,
        4000,
        0,
    )


@pytest.mark.parametrize(
    ("name", "switches", "adapters", "speeds", "between_switches"),
    [
        ("ibnetdiscover-ndr-dgx.txt", 40, 582, {400: 1114}, 532),
        ("ibnetdiscover-hdr-selene-storage.txt", 160, 1247, {200: 2966, 100: 320}, 2039),
        ("ibnetdiscover-lab-small.txt", 2, 13, {56: 12, 100: 2, 200: 1, 40: 1}, 3),
        ("ibnetdiscover-fdr10-8switch.txt", 8, 144, {32: 145, 40: 47}, 47),
        ("sim-8switch/iblinkinfo.txt", 8, 144, {32: 145, 40: 47}, 47),
        ("sim-8switch/iblinkinfo-line.txt", 8, 144, {32: 145, 40: 47}, 47),
        ("plafrim/ibnetdiscover-ports.txt", 9, 125, {32: 163, 16: 32, 8: 6}, 76),
    ],
)
def test_samples_of_subnets(name, switches, adapters, speeds, between_switches):
    read = sample(f"topology/{name}")
    named = set(read.column("devices", "device", role="switch"))
    assert (len(named), read.details["adapters"], read.skipped) == (switches, adapters, 0)
    assert Counter(read.column("links", "gbps")) == speeds
    assert sum({*ends} <= named for ends in read.column("links", "device", "peer_device")) == between_switches


def test_samples_of_hosts_and_odd_ports():
    ndr = sample("topology/ibnetdiscover-ndr-dgx.txt")
    assert Counter(n for host, n in Counter(ndr.column("ports", "device")).items() if "dgx" in host) == {
        4: 109,
        3: 10,
    }
    assert (len(ndr.column("links", "port", medium="internal")), ndr.details["unnamed_adapters"]) == (
        40,
        69 + 3,
    )
    assert set(ndr.column("devices", "load_balancing", role="switch")) == {"adaptive"}
    assert sample("topology/ibnetdiscover-fdr10-8switch.txt").column("ports", "port", device="tank1") == [
        "mlx4_0",
        "mlx4_0/2",
    ]
    small = sample("topology/ibnetdiscover-lab-small.txt").column(
        "links", "port", "peer_port", "device", "peer_device"
    )
    assert sorted(row[:2] for row in small if row[2] == row[3]) == [("25", "26"), ("28", "29")]
    odd = sample("topology/ibnetdiscover-ports-odd-names.txt")
    assert cable("worker20 mlx5_3", "5FB0405-leaf-IB01 79") in odd.cables()
    uncabled = (
        odd,
        sample("topology/plafrim/ibnetdiscover-ports.txt"),
        sample("topology/sim-8switch/iblinkinfo.txt"),
    )
    assert [(len(r.cables()), r.details["uncabled_ports"]) for r in uncabled] == [
        (3, 3),
        (201, 35),
        (192, 49),
    ]


def out_ports(read, source, target):
    """Along the tables, from an adapter's cable to another's."""
    peers = {a: b for ends in map(tuple, read.cables()) for a, b in (ends, ends[::-1])}
    guid, device, ports = read.one("ports", "guid", device=target[0], port=target[1]), peers[source][0], []
    while device != target[0]:
        ports.append(read.one("routes", "out_port", device=device, destination=guid))
        device = peers[device, ports[-1]][0]
    return ports


@pytest.mark.parametrize("tables", ["dump_fts.txt", "opensm-lfts.dump"])
def test_samples_of_simulated_tables(tables):
    folder = shared("samples/topology")
    read = Read(folder / "ibnetdiscover-fdr10-8switch.txt", folder / "sim-8switch" / tables)
    assert list(read.details["entries"].values()) == [153] * 8
    [path] = sample("topology/sim-8switch/ibtracert.txt").details["paths"]
    assert out_ports(read, ("stage114", "mlx4_0"), ("tank1", "mlx4_0/2")) == ["33", "9"]
    assert [hop["out_port"] for hop in path["hops"]] == [1, 33, 9]


def test_samples_of_real_tables():
    read = sample("topology/plafrim")
    assert [n for part in read.parts for n in part["details"].get("entries", {}).values()] == [134] * 9
    [lid_45] = {
        line.split("'")[1]
        for line in shared("samples/topology/plafrim/ibroute-lid-2.txt").read_text().splitlines()
        if line.startswith("0x002d")
    }
    assert out_ports(read, ("mirage006", "HCA-1"), tuple(lid_45.split())) == ["1", "8", "8", "18", "3"]


def test_samples_of_counters():
    first, second = sample("switch/perfquery-x-two-ports.txt").details["ports"]
    assert (first["device"], second["port"]) == ("lid1719", "2")
    assert (first["totals"]["tx_bytes"], first["totals"]["xmit_wait"]) == (145192107443712, 22730501)
    [errors] = sample("switch/perfquery-x-errors.txt").details["ports"]
    assert (errors["totals"]["link_downs"], errors["totals"]["tx_discards"]) == (1, 20046)
    assert errors["counters"]["PortRcvSwitchRelayErrors"] == 7
    assert (
        list(sample("switch/perfquery-rcv-error-details.txt").details["ports"][0]["counters"].values())
        == [0] * 6
    )
    for name in ("sim-ibqueryerrors.txt", "sim-ibqueryerrors-data-links.txt"):
        found = sample(f"switch/{name}").details
        assert [(p["totals"].get("link_downs"), p["totals"].get("tx_discards")) for p in found["ports"]] == [
            (3, None),
            (None, 120),
        ]
        assert (found["saturated"], found["nodes_checked"], found["bad_ports"]) == (
            ["ib5 1 rx_errors", "ib5 2 xmit_wait"],
            152,
            2,
        )
    assert sample("switch/sim-perfquery-saturated.txt").details["saturated"] == ["lid128 2 xmit_wait"]
    ufm = sample("switch/ufm-telemetry-stream.json").details["ports"]
    assert (len(ufm), len({port["device"] for port in ufm}), ufm[0]["totals"]["tx_bytes"]) == (
        6,
        4,
        288 * 14190,
    )


UP = "==( 4X      25.78125 Gbps Active/  LinkUp)==>"


@pytest.mark.parametrize(
    ("lines", "switch"),
    [
        (
            f'0x00000000000000a1 4 1[  ] {UP} 2 17[  ] "MF0;leaf1:MSB7700/U1" ( )\n'
            f'2 17[  ] {UP} 4 1[  ] "n2 mlx5_0" ( )\n',
            "leaf1",
        ),
        (
            f'0x00000000000000a1 "  n2 mlx5_0" 4 1[  ] {UP} 0x00000000000000b0 2 17[  ] '
            '"SwitchIB Mellanox Technologies" ( )\n',
            "0x00000000000000b0",
        ),
    ],
    ids=["without its headings", "one line of -l"],
)
def test_iblinkinfo_through_grep(tmp_path, lines, switch):
    read = text(tmp_path, lines)
    ends = read.one("links", "device", "port", "peer_device", "peer_port")
    assert ({ends[:2], ends[2:]}, read.skipped) == ({("n2", "mlx5_0"), (switch, "17")}, 0)
