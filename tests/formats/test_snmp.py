from datetime import date

import pytest

from fabriclens.formats.snmp.mibs import COUNTERS, PFC_MIBS
from fabriclens.model.errors import BadInputError
from tests.formats.reading import Read, cable, sample, text, written
from tests.support import FIXTURES

WALK = FIXTURES / "snmp/leaf1.walk"


def test_the_labs_walk():
    read = Read(WALK)
    far = {"swp1": "n1 eth0", "swp2": "n2 eth0", "up1": "spine1 swp1", "up2": "spine2 swp1"}
    assert read.cables() == {cable(f"leaf1 {port}", peer) for port, peer in far.items()}
    assert (
        read.one("ports", "if_index", port="up1"),
        read.details["ports"]["up1"]["gbps"],
        read.skipped,
    ) == (5, 10, 0)
    assert "second reading" in read.notes[0]


def recorded(total, *, lldp_port=9):
    """Port Ethernet0 has ifIndex 1, and LLDP knows it by its alias and another number."""
    rows = {
        "1.3.6.1.2.1.2.2.1.2.1|4": "etp1",
        "1.3.6.1.2.1.31.1.1.1.1.1|4": "Ethernet0",
        "1.3.6.1.2.1.2.2.1.5.1|66": 2**32 - 1,
        "1.3.6.1.2.1.31.1.1.1.15.1|66": 400_000,
        "1.3.6.1.2.1.2.2.1.16.1|65": 99 * total,
        "1.3.6.1.2.1.31.1.1.1.10.1|70": 2**63 + total,
        "1.3.6.1.4.1.9.9.813.1.2.1.2.1.3|70": total,
        "1.3.6.1.4.1.9.9.813.1.2.1.2.1.4|70": total,
        "1.3.6.1.4.1.9.9.813.1.2.1.3.1.3|70": 3 * total,
        "1.3.111.2.802.1.1.21.1.1.1.2.1|65": 2 * total,
        "1.3.6.1.4.1.9.9.813.1.4.1.2.1.3|70": 10**5 * total,
        "1.3.6.1.4.1.9.9.813.1.3.1.3.1.3|70": total,
        f"1.0.8802.1.1.2.1.3.7.1.3.{lldp_port}|4": "etp1",
        f"1.0.8802.1.1.2.1.4.1.1.7.0.{lldp_port}.1|4": "swp1",
        f"1.0.8802.1.1.2.1.4.1.1.9.0.{lldp_port}.1|4": "spine1",
    }
    return "".join(f"{key}|{value}\n" for key, value in rows.items())


def test_two_walks_give_traffic_pauses_and_the_watchdog(tmp_path):
    read = Read(
        written(tmp_path, recorded(0), "a", age_s=10), written(tmp_path, recorded(5), "b"), host="leaf"
    )
    columns = ("port", "gbps", "tx_bytes", "pause_sent_frames", "pause_received_frames", "pause_received_s")
    assert read.one("port_samples", *columns) == ("Ethernet0", 400, 5, 10, 15, pytest.approx(0.5))
    assert read.one("events", "kind") == "pfc_watchdog"
    assert read.cables() == {cable("leaf Ethernet0", "spine1 swp1")}


def test_aristas_pauses_and_watchdog(tmp_path):
    def walk(total):
        rows = {"1.1.3.1.3|70": total, "1.1.4.1.3|70": 2 * total, "2.1.4.1.0.3|2": total}
        lines = [f"1.3.6.1.4.1.30065.3.11.1.{key}|{value}\n" for key, value in rows.items()]
        return "1.3.6.1.2.1.2.2.1.2.1|4|Ethernet1\n" + "".join(lines)

    read = Read(written(tmp_path, walk(1), "a", age_s=10), written(tmp_path, walk(2), "b"), host="leaf")
    assert read.one("port_samples", "pause_sent_frames", "pause_received_frames") == (1, 2)
    assert read.one("events", "kind", "component") == ("pfc_watchdog", "Ethernet1")


def test_each_row_beyond_the_standard_ones_names_its_mib_and_revision():
    checked = {oid for mib in PFC_MIBS if date.fromisoformat(mib.revision) for oid in mib.counters}
    assert {oid for oid in COUNTERS if not oid.startswith("1.3.6.1.2.1.")} == checked


def test_a_walk_with_names_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(BadInputError, match="snmpwalk -On"):
        text(tmp_path, "IF-MIB::ifDescr.1 = STRING: lo\n")


def test_samples():
    arista = sample("switch/arista-7150s.snmprec", host="a")
    ports = arista.details["ports"]
    assert (len(ports), ports["Ethernet2"]["rx_bytes"]) == (59, 2993597393618)
    assert [port["pause_sent_frames"] for port in ports.values() if "pause_sent_frames" in port] == [0] * 53
    assert arista.cables() == {
        cable(f"a Ethernet{n + 24}", f"ZJ-BP-Bak-Arista Ethernet{n}") for n in (23, 24)
    }
    nexus = sample("switch/cisco-nexus-5548.snmprec", host="n")
    assert (len(nexus.records["ports"]), nexus.one("ports", "if_index", port="mgmt0")) == (61, 83886080)
    assert len(nexus.cables()) == 11
    assert nexus.cables() >= {
        cable("n mgmt0", "NWPU-CA-5548-02 mgmt0"),
        cable("n Ethernet1/1", "H3C-1 Ten-GigabitEthernet1/0/49"),
    }
