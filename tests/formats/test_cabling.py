import json

import pytest

from fabriclens.model.errors import BadInputError
from tests.formats.reading import Read, cable, sample, text
from tests.support import FIXTURES

PLAN = {cable("n1 eth0", "leaf1 Ethernet1/1"), cable("leaf1 Ethernet1/49", "spine1 swp1")}
ROWS = "n1,eth0,leaf1,Ethernet1/1,400\nleaf1,Ethernet1/49,spine1,swp1,400\n"
CLEAN = "device,port,peer_device,peer_port,gbps\n" + ROWS


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffsep=;\r\nCables of row 3;;\r\n\r\n"
        + CLEAN.upper().split("\n")[0].replace(",", ";")
        + "\r\n;;;;\r\n"
        + ROWS.replace(",", " ; ").replace("400", "400,0"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Source Device,Source Port,Destination Device,Destination Port,Speed\n" + ROWS.replace("400", "400G"),
        "Host,NIC,Switch,Switch Port,Speed (Mbps)\n" + ROWS.replace("400", '"400,000"'),
        "ID,Device B,Termination B,DeviceA,Termination A,Speed,Rack A\n"
        + "".join(f"7,{row},r1\n" for row in ROWS.split()),
        CLEAN + "spine1,swp1,leaf1,Ethernet1/49,400\n",
        CLEAN.replace("400", "4.00E+02"),
    ],
    ids=[
        "clean",
        "spreadsheet",
        "utf-16",
        "words",
        "host and switch",
        "export",
        "from both ends",
        "exponent",
    ],
)
def test_a_cable_list_as_people_save_it(tmp_path, content):
    read = text(tmp_path, content)
    assert (read.format, read.cables(), read.skipped, read.notes) == ("cable-list", PLAN, 0, [])
    assert read.column("links", "gbps", "planned") == [(400, 1)] * 2


def test_what_is_wrong_with_a_cable_list_is_named(tmp_path):
    read = text(tmp_path, CLEAN + "n2,eth0,leaf1\nn3,eth0,leaf1,Ethernet1/1,fast\n")
    assert (read.skipped, len(read.cables())) == (2, 3)
    assert "more than one cable on leaf1 Ethernet1/1" in read.notes[0]
    assert "row 4, 5" in read.notes[1]
    with pytest.raises(BadInputError, match="row 1 has 2 and 1"):
        text(tmp_path, "device,port,peer_device\nn1,eth0,leaf1\n")
    with pytest.raises(BadInputError, match="row 4: unexpected end of data"):
        text(tmp_path, CLEAN + '"n2,eth0')


def cables(*texts):
    return {cable(*it.split(" - ")) for it in texts}


IN_NETBOX = cables(
    *(
        "n1 eth0 - leaf1 swp1",
        "n4 eth0 - leaf1 swp4",
        "n5 eth0 - leaf1 swp5/leg1",
        "n6 eth0 - leaf1 swp5/leg2",
    ),
    *("n1 eth2 - leaf1 swp9s0+swp9s1/leg1", "n1 eth3 - leaf1 swp9s0+swp9s1/leg2"),
)


def test_netboxs_interfaces_lead_through_panels_and_breakouts():
    read = Read(FIXTURES / "netbox/interfaces.json")
    through_cassettes = cables("n2 eth0 - leaf1 swp2", "n3 eth0 - leaf1 swp3")
    trunk = cables("n5 eth1 - leaf1 swp6s0", "n6 eth1 - leaf1 swp6s1")
    assert (read.format, read.cables()) == ("netbox", IN_NETBOX | through_cassettes | trunk)
    assert [link for link in read.column("links", "port", "gbps") if link[1]] == [("swp1", 400)]
    assert read.details["interfaces_not_connected"] == 4
    assert read.notes == [
        "In NetBox, the path from n9 eth0 ends in a patch panel.",
        "In NetBox, the device on leaf1 swp11 has no name.",
    ]


def test_a_breakouts_legs_have_their_own_speed_and_one_page_is_not_the_plan(tmp_path):
    page = json.loads((FIXTURES / "netbox/interfaces.json").read_text()) | {"next": "more"}
    for row in page["results"]:
        row["speed"] = {"swp5": 800_000_000, "eth0": 400_000_000}.get(row["name"])
    read = text(tmp_path, json.dumps(page))
    assert (read.one("links", "gbps", port="swp5/leg1"), read.notes[-1][:16]) == (400, "This is one page")


def test_in_netboxs_export_no_panel_is_a_device(tmp_path):
    export = (FIXTURES / "netbox/cables.csv").read_text()
    # A name that does not say what it is.
    read = text(tmp_path, export.replace("pp1", "r7-u40").replace("pp2", "r8-u40"))
    trunk = cables("n5 eth1 - leaf1 swp6s0+swp6s1/leg1", "n6 eth1 - leaf1 swp6s0+swp6s1/leg2")
    others = cables("n1 bmc - oob1 ge1", "n2 eth1 - leaf1 swp10", "far1 eth0 - leaf9 swp1")
    assert read.cables() == IN_NETBOX | trunk | others
    assert read.details["patch_panels"] == ["odf-a", "odf-b", "r7-u40", "r8-u40"]
    unnamed, lost, waiting = read.notes
    assert ("row 19" in unnamed, "2 cables" in waiting) == (True, True)
    assert "n2 eth0, n3 eth0, leaf1 swp2, leaf1 swp3 and 1 more cannot be followed" in lost
    with pytest.raises(BadInputError, match="All Data"):
        text(tmp_path, "ID,Label,Termination A,Termination B,Status,Type\n1,,eth0,swp1,Connected,\n")


def test_panels_in_other_lists(tmp_path):
    by_type = (
        "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name\n"
        "n1,dcim.interface,eth0,a,dcim.frontport,Front 1\na,dcim.rearport,Rear 1,b,dcim.rearport,R01\n"
        "b,dcim.frontport,F01,leaf1,dcim.interface,swp1\nn1,dcim.powerport,1,pdu1,dcim.poweroutlet,1\n"
    )
    by_name = "device,port,peer_device,peer_port\nn1,eth0,PP-3,7\nPP-3,7,leaf1,swp1\nleaf1,swp1,PP-3,7\n"
    for content in (by_type, by_name):
        read = text(tmp_path, content)
        assert (read.cables(), read.notes) == (cables("n1 eth0 - leaf1 swp1"), [])
    assert text(tmp_path, CLEAN.replace("n1", "pp01")).details == {"links": 2}


def test_a_cassettes_rear_port_is_not_that_of_the_front_port_with_its_number(tmp_path):
    fronts = "".join(f"n{n},eth0,pp1,{n}\n" for n in range(1, 7))
    trunks = "pp1,Rear 1,pp2,Rear 1\npp1,Rear 2,pp3,Rear 1\npp3,1,leaf2,swp1\n"
    assert text(tmp_path, f"device,port,peer_device,peer_port\n{fronts}{trunks}").cables() == set()


def test_a_ptm_file(tmp_path):
    read = text(
        tmp_path,
        """graph G { // "a":"b" -- "c":"d"
        hostidtype="hostname"; /* x:y -- z:w */
        n1:eth0 -- "leaf1":"Ethernet1/1" [label="a:b -- c:d"];
        "leaf1:Ethernet1/49"
            -> spine1:swp1
        leaf1 -- spine2
        }""",
    )
    assert (read.format, read.cables(), read.skipped) == ("ptm-dot", PLAN, 1)


def test_neighbours_in_each_listing(tmp_path):
    far = {
        "chassis": {"leaf1": {"id": {"type": "mac", "value": "0:1"}}},
        "port": {"id": {"type": "ifname", "value": "swp1"}},
    }
    firmware = {
        "chassis": {"id": {"type": "mac", "value": "00:11:22:33:44:55"}},
        "port": {"id": {"type": "mac", "value": "00:11:22:33:44:55"}},
    }
    port = {"interfaceIdType": "macAddress", "interfaceId": "0011.2233.4455", "interfaceDescription": "swp1"}
    for content in (
        json.dumps({"lldp": {"interface": {"eth0": far}}}),
        json.dumps({"lldp": {"interface": [{"eth0": far}, {"eth0": firmware}]}}),
        json.dumps(
            {
                "lldpNeighbors": {
                    "eth0": {"lldpNeighborInfo": [{"systemName": "leaf1", "neighborInterfaceInfo": port}]}
                }
            }
        ),
        json.dumps({"lldpNeighbors": [{"port": "eth0", "neighborDevice": "leaf1", "neighborPort": "swp1"}]}),
        "Interface:    eth0, via: LLDP, RID: 2\n  Chassis:\n    SysName: leaf1\n"
        "  Port:\n    PortID: ifname swp1\n",
    ):
        assert text(tmp_path, content, "n1.out").cables() == {cable("n1 eth0", "leaf1 swp1")}
        assert text(tmp_path, content, host="n2").cables() == {cable("n2 eth0", "leaf1 swp1")}


def test_samples():
    cumulus = sample("topology/lldp-cumulus")
    assert (len(cumulus.records["links"]), len(cumulus.cables())) == (42 + 2, 22)
    assert cumulus.cables() >= {cable("leaf01 swp2", "spine02 swp1"), cable("edge01 eth1", "exit01 swp5")}
    leaf, spine = (sample(f"topology/lldp-eos/{name}01.json").cables() for name in ("leaf", "spine"))
    assert (len(leaf), len(spine), leaf & spine) == (4, 6, {cable("leaf01 Ethernet1", "spine01 Ethernet1")})
    many = sample("topology/lldpctl-json-33-ports.json").cables()
    assert len(many) == 33
    assert cable("arc-switch1025 Ethernet96", "00:11:22:33:44:55 Ethernet25") in many
    assert sample("topology/lldpctl-json-one-port.json", host="s").cables() == {
        cable("s eth0", "switchad11 ge-0/0/15.0")
    }
    assert sample("topology/ptm-topology.dot").cables() == {
        cable(f"switch1 swp{n}", f"switch2 swp4{n}") for n in range(1, 5)
    }
    netbox = sample("topology/netbox-cables-import.csv").cables()
    assert len(netbox) == 24
    assert cable("air-leaf-1 Ethernet0", "air-spine-1 swp1") in netbox


@pytest.mark.parametrize(
    "name",
    [
        "topology/netq-topology-graph.json",
        "topology/containerlab-srlinux.clab.yml",
        "switch/gnmi-nxos-capabilities.json",
        "switch/nxos-show-interface-counters-errors.txt",
        "switch/sonic-show-pfc-counters-mock.txt",
        "switch/sonic-show-pfcwd-stats-mock.txt",
        "switch/syslog-link-flaps.txt",
        "packets/ipfix-vmware/tpl.bin",
        "packets/ipfix-juniper-options/data512.bin",
    ],
)
def test_a_sample_of_another_format_is_refused_plainly(name):
    with pytest.raises(BadInputError, match="not a format that fabriclens reads"):
        sample(name)
