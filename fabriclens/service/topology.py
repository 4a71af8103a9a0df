"""A cluster's fabric at one time."""

import time

from fabriclens.correlator.topology.history import fabric_of
from fabriclens.correlator.topology.switch_tree import compute_tree
from fabriclens.correlator.views.topology_report import survey
from fabriclens.model import units
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.queries import TopologyQuery
from fabriclens.service.nodes import slurm_nodes_by_machine
from fabriclens.store.change_log import read_buckets, read_extent
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import read_cabled_clusters
from fabriclens.store.queries.sources import read_last_speeds

SPEEDS_OF_LAST_S = 600
# A node that is away for repair keeps its place in the tree this long.
FALLEN_FOR_S = 7 * 86_400


def survey_cluster(engine: Engine, query: TopologyQuery) -> Survey:
    names = [name for name in read_cabled_clusters(engine) if query.cluster in (None, name)]
    if not names:
        raise NotFoundError(
            "no cables are known; run lldpd and the agent, or import a cable list or ibnetdiscover"
        )
    if len(names) > 1:
        raise BadInputError(
            f"there are several clusters; name one of {units.listing(names, 8)} with --cluster"
        )
    at, speeds = time.time() if query.at is None else query.at, {}
    fabric = fabric_of(engine, names[0], at, at)
    if buckets := read_buckets(engine, names[0], 0, at):
        # In a recording, the last samples may be long past.
        last = min(at, read_extent(engine, names[0], buckets[-1:])[1])
        reported = read_last_speeds(engine, names[0], max(0, last - SPEEDS_OF_LAST_S), last)
        speeds = {fabric.names.port(*port): gbps for port, gbps in reported.items()}
    answer = survey(fabric, names[0], at, speeds)
    # Without a cable, the tree would only repeat Slurm's own.
    if fabric.links:
        pods = slurm_nodes_by_machine(engine, names[0], fabric.names)
        answer.tree = compute_tree(fabric.last_known(at - FALLEN_FOR_S, at), pods)
    return answer
