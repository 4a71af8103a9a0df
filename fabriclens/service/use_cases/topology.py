"""A cluster's fabric at one time."""

import time

from fabriclens.correlator.topology.history import fabric_of
from fabriclens.correlator.topology.switch_tree import compute_tree
from fabriclens.correlator.views.topology_report import survey
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.errors import NotFoundError
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import TopologyQuery
from fabriclens.service.backend import LocalBackend
from fabriclens.service.nodes import only_cluster, slurm_nodes_by_machine
from fabriclens.service.use_cases import use_case
from fabriclens.store.change_log import read_buckets, read_extent
from fabriclens.store.queries.facts import read_cabled_clusters
from fabriclens.store.queries.sources import read_last_speeds

SPEEDS_OF_LAST_S = 600  # twice the longest interval at which a switch may be polled
# A node that is away for repair keeps its place in the tree this long.
FALLEN_FOR_S = 7 * 86_400


@use_case(Backend.topology)
def topology(backend: LocalBackend, query: TopologyQuery) -> Survey:
    engine = backend.engine
    names = [name for name in read_cabled_clusters(engine) if query.cluster in (None, name)]
    if not names:
        raise NotFoundError(
            "no cables are known; run lldpd and the agent, or import a cable list or ibnetdiscover"
        )
    cluster, at, speeds = only_cluster(names), time.time() if query.at is None else query.at, {}
    fabric = fabric_of(engine, cluster, at, at)
    if buckets := read_buckets(engine, cluster, 0, at):
        # In a recording, the last samples may be long past.
        last = min(at, read_extent(engine, cluster, buckets[-1:])[1])
        reported = read_last_speeds(engine, cluster, max(0, last - SPEEDS_OF_LAST_S), last)
        speeds = {fabric.names.port(*port): gbps for port, gbps in reported.items()}
    answer = survey(fabric, cluster, at, speeds)
    # Without a cable, the tree would only repeat Slurm's own.
    if fabric.links:
        pods = slurm_nodes_by_machine(engine, cluster, fabric.names)
        answer.tree = compute_tree(fabric.last_known(at - FALLEN_FOR_S, at), pods)
    return answer
