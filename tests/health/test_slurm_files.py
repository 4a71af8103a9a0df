"""Host lists and topology.conf, as they are written for Slurm."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabriclens.formats.parsed import Origin
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.formats.slurm.host_lists import fold_hosts
from fabriclens.formats.slurm.topology import read_topology
from fabriclens.formats.slurm.topology_conf import hosts_in, topology_lines
from fabriclens.model.answers.topology_report import Branch
from fabriclens.model.questions.queries import TopologyQuery
from fabriclens.simulator.facts import facts
from tests.correlator.scenes import scene
from tests.support import T0, store


@given(st.sets(st.from_regex(r"(gpu|r1n|a-)[019]{0,3}(-ib)?", fullmatch=True)))
def test_a_folded_list_holds_the_same_hosts(names):
    assert sorted(expand_hosts(fold_hosts(names))) == sorted(names)


def test_a_name_that_slurm_would_misread_is_left_out():
    assert fold_hosts(["n2", "n1", "n07", "a,b", "x y", "--wrap=id", "n[1-9]", "n3\n", "#"]) == "n[1-2,07]"


def written(backend, edit=lambda links: links, uncabled=(), **design):
    records = facts(scene(**design))
    store(backend, **records | {"links": edit(records["links"])})
    tree = backend.topology(TopologyQuery(at=T0)).tree
    lines = topology_lines(tree, {host: host for host in hosts_in(tree)}, uncabled)
    assert read_topology("\n".join(lines), Origin(T0)).skipped == 0
    return [line.removeprefix("SwitchName=") for line in lines if not line.startswith("#")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "leaves"),
    [
        ({"management": True}, (1, 2, 3)),
        ({"rails": True}, (1, 3, 5)),
        ({"bonded": True}, (1, 3, 5)),
        ({"planes": 2}, (1, 3, 5)),
    ],
)
def test_switches_that_serve_the_same_hosts_become_one(backend, design, leaves):
    *groups, top = written(backend, **design)
    hosts = ("gpu[001-004]", "gpu[005-008]", "gpu[009-012]")
    assert groups == [f"leaf{leaf:02d} Nodes={own}" for leaf, own in zip(leaves, hosts, strict=True)]
    assert top == f"spine01 Switches={fold_hosts(f'leaf{leaf:02d}' for leaf in leaves)}"


def test_three_tiers_and_a_node_without_a_known_cable(backend):
    assert [
        line for line in written(backend, hosts=16, pods=2, uncabled=["login1"]) if "gpu" not in line
    ] == [
        "spine01 Switches=leaf[01-02]",
        "spine05 Switches=leaf[03-04]",
        "core01 Switches=spine[01,05]",
        "uncabled Nodes=login1",
        "cluster Switches=core01,uncabled",
    ]


def test_a_stray_or_missing_cable_moves_no_node(backend):
    def edit(links):
        links[0] |= {"peer_device": "leaf05", "peer_port": "swp99"}
        return [link for link in links if (link["device"], link["port"]) != ("gpu002", "mlx5_1")]

    assert written(backend, edit, nics=4, gpus=4, rails=True)[0] == "leaf01 Nodes=gpu[001-004]"


@pytest.mark.parametrize("joined", [True, False])
def test_leaves_without_spines_have_a_root_only_if_they_are_cabled_together(backend, joined):
    def edit(links):
        between = {"device": "leaf01", "port": "up", "peer_device": "leaf02", "peer_port": "up"}
        return [link for link in links if link["device"].startswith("gpu")] + [between] * joined

    assert written(backend, edit, hosts=8)[2:] == ["fabric Switches=leaf[01-02]"] * joined


def test_a_switchs_name_stays_a_name():
    names = (
        "MF0;sw 1:MQM8700/U1\nInclude x",
        "MF0;sw_1:MQM8700/U1\tInclude x",
        "0x0002000300040005",
        "storage",
    )
    leaves = [Branch(switches=[name], hosts=[f"n{number}"]) for number, name in enumerate(names)]
    lines = topology_lines(
        [Branch(switches=["top"], branches=leaves)], {f"n{n}": f"n{n}" for n in range(3)}, ()
    )
    switches = read_topology("\n".join(lines), Origin(T0)).details["switches"]
    assert len("\n".join(lines).splitlines()) == len(lines)
    assert sorted(switches.pop("top")["switches"]) == sorted(switches)
    assert [members["hosts"] for members in switches.values()] == [["n0"], ["n1"], ["n2"]]
