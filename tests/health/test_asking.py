"""What one caller asks about nodes costs the others nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.model.errors import BadInputError
from fabriclens.model.questions.queries import NodesQuery
from fabriclens.model.ranges import count_hosts
from fabriclens.service import nodes
from tests.support import T0, store


@pytest.mark.parametrize("listed", ["a", "a,b", "a[1-4,9]x[01-02],b", "a[1,2]x[3,4,5]"])
def test_hosts_are_counted_as_they_are_expanded(listed):
    assert count_hosts(listed) == len(expand_hosts(listed))


@pytest.mark.parametrize("listed", ["a[1-30000],b[1-30000]", "a" + "[0,1,2,3,4,5,6,7,8,9]x" * 5])
def test_the_limit_is_on_the_whole_list(backend, listed):
    with pytest.raises(BadInputError, match="over 50,000 names"):
        backend.nodes(NodesQuery(nodes=listed))


def test_a_check_does_not_wait_for_that_of_another_time(backend, monkeypatch):
    store(backend, port_samples=[{"ts": T0, "interval_s": 10, "device": "n1", "port": "p"}])
    entered, release, check = threading.Event(), threading.Event(), nodes.check_nodes

    def held(cluster, machines):
        if cluster.end == T0:
            entered.set()
            release.wait(120)
        return check(cluster, machines)

    monkeypatch.setattr(nodes, "check_nodes", held)
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(backend.nodes, NodesQuery(at=T0))
            assert entered.wait(60)
            assert pool.submit(backend.nodes, NodesQuery(nodes="n1")).result(60).nodes[0].node == "n1"
        finally:
            release.set()
