"""Names, cables through time, and the survey."""

import pytest

from fabriclens.config.fabric import TopologyConfig
from fabriclens.correlator.topology.history import TopologyHistory
from fabriclens.model.names import port_key
from fabriclens.model.questions.queries import RunQuery, TopologyQuery
from fabriclens.recordings.batches import check_body
from fabriclens.service.files.offline import survey_files
from fabriclens.service.files.read import FileHints, gather
from fabriclens.simulator.records import emit
from fabriclens.simulator.scene import Polling
from tests.correlator.scenes import collision, edited, roots, scene, why
from tests.support import FIXTURES, T0, shared, store


def links(*cables, **columns):
    return [
        dict(zip(("device", "port", "peer_device", "peer_port"), c.split(), strict=True)) | columns
        for c in cables
    ]


def hosts(*names):
    return [{"device": name, "role": "host"} for name in names]


def cables(backend, at=T0):
    topology = TopologyHistory(backend.engine, "default", 0, 2 * T0).at(at).topology
    return sorted(f"{port} {peer}" for port, peer in topology.peers.items() if port < peer)


def problems(survey):
    return [(problem.kind, str(problem.location)) for problem in survey.problems]


def test_spellings_of_ports():
    for spellings in (
        ("Ethernet1/1", "Et1/1", "eth1/1", "ethernet-1/1", "e1-1"),
        ("xe-0/0/0:0", "xe-0/0/0:0.0"),
    ):
        assert len(set(map(port_key, spellings))) == 1
    apart = ("Ethernet1", "Ethernet1/1", "eth1", "swp17", "swp17s0", "et-0/0/0", "et-0/0/0.5")
    assert len(set(map(port_key, apart))) == len(apart)


def test_each_systems_spelling_is_one_cable_and_what_is_ambiguous_stays_apart(backend):
    store(
        backend,
        devices=[
            *hosts("n1", "n2"),
            {"device": "leaf1", "role": "switch", "alias": "row3-tor", "guid": "0x01"},
        ],
        ports=[
            {"device": "leaf1", "port": "eth1/1"},
            {"device": "leaf1", "port": "Ethernet40", "alias": "etp10"},
            {"device": "n2", "port": "ens1", "mac": "02:00:00:00:00:02"},
            {"device": "n2", "port": "mlx5_1", "guid": "0x00000000000000aa"},
            {"device": "0x00000000000000a9", "port": "1", "guid": "0xaa"},
        ],
        links=links(
            "n1 eth0 LEAF1.example.org Ethernet1/1",
            "row3-tor Eth1/1 N1.example.org eth0",
            "leaf1 etp10 02:00:00:00:00:02 02:00:00:00:00:02",
            "0x01 7 0x00000000000000a9 1",
            "leaf1 up1 spine.pod1 swp1",
            "leaf1 up2 spine.pod2 swp1",
            "leaf1 up3 spine.pod2 swp2",
            "leaf1 up3 spine.pod2 02:00:00:00:00:09",
        ),
    )
    assert cables(backend) == [
        "leaf1 7 n2 mlx5_1",
        "leaf1 Ethernet40 n2 ens1",
        "leaf1 eth1/1 n1 eth0",
        "leaf1 up1 spine.pod1 swp1",
        "leaf1 up2 spine.pod2 swp1",
        "leaf1 up3 spine.pod2 swp2",
    ]


@pytest.mark.slow
def test_a_port_that_two_sources_spell_differently_counts_once(backend):
    recorded = collision(scene(polling=Polling(flow_samples=True)))
    plain = why(backend, recorded, cluster="plain")
    switches = {device for device, _ in recorded.fabric.ports if not device.startswith("gpu")}
    address = {name: f"10.9.0.{number}" for number, name in enumerate(sorted(switches))}

    def by_sflow(kind, row):
        """Switches by their addresses, and ports by ifIndex."""
        if kind not in ("port_samples", "flow_samples") or row["device"] not in switches:
            return None
        ports = {column: row[column][3:] for column in ("port", "in_port", "out_port") if row.get(column)}
        return row | ports | {"device": address[row["device"]], "source": "sflow"}

    ports = [(device, port) for device, port in recorded.fabric.ports if device in switches]
    facts = {
        "addresses": [{"device": device, "port": "mgmt", "ip": ip} for device, ip in address.items()],
        "ports": [{"device": d, "port": p, "if_index": int(p[3:])} for d, p in ports]
        + [{"device": address[d], "port": p[3:]} for d, p in ports],
    }
    for cluster, without in (("both", ["flow_samples"]), ("sflow", ["flow_samples", "port_samples"])):
        backend.store_all(
            check_body({k: [r | {"cluster": cluster} for r in rows] for k, rows in facts.items()})[0]
        )
        backend.store_all(edited(emit(recorded, cluster), by_sflow))

        def others(kind, row, without=without):
            return None if kind in without and row["device"] in switches else row

        verdict = why(backend, recorded, cluster=cluster, edit=others)
        assert (roots(verdict), verdict.findings[0].evidence) == (roots(plain), plain.findings[0].evidence)


def test_a_later_snapshot_moves_a_cable_from_then_on_and_a_plan_only_fills_gaps(backend):
    store(
        backend,
        links=[
            *links("n1 eth0 leaf1 swp1", observed=T0 - 100, discovered=1),
            *links("n1 eth0 leaf1 swp2", observed=T0 + 100, discovered=1),
            *links("n1 eth0 leaf1 swp9", "n2 eth0 leaf1 swp3", observed=T0 + 200, planned=1),
        ],
    )
    assert cables(backend) == ["leaf1 swp1 n1 eth0", "leaf1 swp3 n2 eth0"]
    assert cables(backend, T0 + 300) == ["leaf1 swp2 n1 eth0", "leaf1 swp3 n2 eth0"]


def rail_cluster():
    """Six hosts: two rails under a spine, a bond to a storage switch, and management."""
    names = [f"n{number}" for number in range(6)]
    rails = [f"{n} mlx5_{rail} rail{rail} p{n}" for n in names for rail in (0, 1)]
    return {
        "devices": hosts(*names, "nas1", "nas2"),
        "ports": [
            {"device": n, "port": p, "mac": f"02:00:00:00:00:0{n[1]}"}
            for n in names
            for p in ("bond0", "ens1", "ens2")
        ],
        "links": [
            *links(*rails, *(f"rail{r} up{u} spine d{r}{u}" for r in (0, 1) for u in (0, 1)), gbps=400),
            *links(
                *(f"{n} ens{k} store p{n}{k}" for n in (*names, "nas1", "nas2") for k in (1, 2)), gbps=200
            ),
            *links(*(f"{n} eno1 admin p{n}" for n in names), gbps=1),
        ],
    }


def test_tiers_rails_bonds_and_networks_are_found_and_labels_override_them(backend):
    store(backend, **rail_cluster())
    survey = backend.topology(TopologyQuery())
    assert (survey.hosts, survey.tiers, survey.links, survey.bonds, survey.problems) == (8, [4, 1], 38, 6, [])
    assert survey.rails == {"mlx5_0": ["rail0"], "mlx5_1": ["rail1"]}
    assert [(n.network, n.nics, n.gbps) for n in survey.networks] == [
        ("compute", 12, 400),
        ("management", 6, 1),
        ("storage", 16, 200),
    ]
    assert [
        nic.name
        for nic in TopologyHistory(backend.engine, "default", 0, T0).at(T0).topology.compute_ports("n0")
    ] == ["mlx5_0", "mlx5_1"]

    store(backend, port_labels=[{"devices": "*", "ports": "ens*", "network": "compute", "plane": "b"}])
    relabelled = backend.topology(TopologyQuery()).networks
    assert [(n.network, n.plane, n.inferred) for n in relabelled[:2]] == [
        ("compute", "1", True),
        ("compute", "b", False),
    ]


def test_two_equal_fabrics_are_planes(backend):
    cabled = (f"n{n} eth{plane} leaf{plane} swp{n}" for n in range(4) for plane in (0, 1))
    store(backend, links=links(*cabled, gbps=400))
    assert [(n.network, n.plane, n.hosts) for n in backend.topology(TopologyQuery()).networks] == [
        ("compute", "1", 4),
        ("compute", "2", 4),
    ]


def test_swapped_rails_slow_links_and_differences_from_the_plan(backend):
    records, found = rail_cluster(), []
    for link in records["links"]:
        swapped = {"port": {"mlx5_0": "mlx5_1", "mlx5_1": "mlx5_0"}.get(link["port"], link["port"])}
        if (link["device"], link["port"]) != ("rail1", "up1"):
            found.append(
                link | {"discovered": 1, "source": "lldp"} | (swapped if link["device"] == "n3" else {})
            )
    records["links"] = (
        [link | {"planned": 1} for link in records["links"]] + found + links("rail0 up7 spine d7")
    )
    sample = {"ts": T0, "interval_s": 5, "device": "n5", "port": "mlx5_1", "gbps": 200}
    store(backend, port_samples=[sample], **records)
    assert problems(backend.topology(TopologyQuery())) == [
        ("miscabled_rail", "n3 mlx5_1"),
        ("miscabled_rail", "n3 mlx5_0"),
        ("slow_link", "n5 mlx5_1"),
        ("miscabled", "n3 mlx5_0"),
        ("miscabled", "n3 mlx5_1"),
        ("missing", "rail1 up1"),
        ("unplanned", "rail0 up7"),
    ]


def test_slurms_tree_stands_in_for_unknown_cables_and_is_checked_against_known_ones(tmp_path):
    tree = tmp_path / "topology.conf"
    tree.write_text(
        "SwitchName=a Nodes=node00[00-02],node0004\n"
        "SwitchName=b Nodes=node00[05-07]\nSwitchName=top Switches=a,b\n"
    )
    alone = survey_files([tree], FileHints(), TopologyQuery())
    assert (alone.hosts, alone.tiers, alone.links) == (7, [2, 1], 9)
    both = survey_files([tree, FIXTURES / "ib/ibnetdiscover.txt"], FileHints(), TopologyQuery())
    assert (both.tiers, both.links, problems(both)) == ([4, 2], 24, [("miscabled", "node0004 mlx5_0")])


def test_adaptive_routing_turns_a_routed_path_into_possible_ones(backend):
    span = {"job": "1", "start": T0, "end": T0 + 9}
    store(
        backend, jobs=[span], placements=[span | {"step": "0", "host": h} for h in ("node0000", "node0012")]
    )

    def bases(topology):
        files = [FIXTURES / "ib/ibnetdiscover.txt", FIXTURES / "ib/dump_fts.txt"]
        store(backend, **gather(files, FileHints(topology=topology)).records)
        return sorted(link.basis for link in backend.path("1", RunQuery()).links)

    assert bases(TopologyConfig()) == ["routed"] * 8
    assert bases(TopologyConfig(load_balancing="adaptive")) == ["possible"] * 8 + ["routed"] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tiers", "kinds"),
    [
        ("ndr-dgx", [31, 9], {"miscabled_rail"}),
        ("hdr-selene-storage", [64, 64, 32], set()),
        ("lab-small", [2], {"loop"}),
    ],
)
def test_samples(name, tiers, kinds):
    survey = survey_files(
        [shared(f"samples/topology/ibnetdiscover-{name}.txt")], FileHints(), TopologyQuery()
    )
    assert (survey.tiers, {problem.kind for problem in survey.problems}) == (tiers, kinds)
