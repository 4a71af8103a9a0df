"""A plan against the discovered cables."""

import pytest

from fabriclens.model.questions.queries import TopologyQuery
from tests.support import store


def links(*cables, **columns):
    ends = ("device", "port", "peer_device", "peer_port")
    return [dict(zip(ends, cable.split(), strict=True)) | columns for cable in cables]


def surveyed(backend, plan, seen, gbps=400):
    store(backend, links=links(*seen, gbps=gbps) + links(*plan, gbps=400, planned=1, source="plan"))
    survey = backend.topology(TopologyQuery())
    return survey, [(problem.kind, str(problem.location)) for problem in survey.problems]


def test_of_a_plan_with_one_swapped_pair_no_right_cable_is_missing(backend):
    right = ["n1 eth0 leaf1 swp1", "n2 eth0 leaf1 swp2"]
    plan, seen = ["n3 eth0 leaf1 swp3", "n4 eth0 leaf1 swp4"], ["n3 eth0 leaf1 swp4", "n4 eth0 leaf1 swp3"]
    _, problems = surveyed(backend, right + plan, right + seen)
    assert problems == [("miscabled", "leaf1 swp3"), ("miscabled", "leaf1 swp4")]


@pytest.mark.both_engines
def test_a_cable_keeps_its_planned_and_its_discovered_speed(backend):
    survey, _ = surveyed(backend, ["n1 eth0 leaf1 swp1"], ["n1 eth0 leaf1 swp1"], gbps=200)
    assert [problem.text for problem in survey.problems] == ["it runs at 200 Gb/s of 400"]


def test_ports_that_a_plan_names_in_its_own_way_are_compared_by_their_device(backend):
    plan = [
        "n1 ib0 leaf1 IB1/1",
        "n2 eth0 leaf2 swp5/leg1",
        "n3 eth0 leaf2 swp5/leg2",
        "n4 eth0 leaf2 swp5/leg3",
    ]
    seen = ["n1 mlx5_0 leaf1 1", "n2 eth0 leaf2 swp5s1", "n3 eth0 leaf2 swp5s0", "n4 eth0 leaf3 swp5s2"]
    survey, problems = surveyed(backend, plan, seen)
    assert (problems, survey.links) == ([("miscabled", "n4 eth0")], 4)
    assert "named like leaf1 IB1/1, leaf2 swp5/leg1, leaf2 swp5/leg2, n1 ib0, so" in survey.blind_spots[0]
