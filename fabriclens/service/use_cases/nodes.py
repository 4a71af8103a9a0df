"""What nodes ask about themselves."""

from fabriclens.model.answers.containers import Containers, ContainersQuery
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.errors import DeniedError
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import NodesQuery
from fabriclens.model.records import DEFAULT_CLUSTER
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.backend import LocalBackend
from fabriclens.service.use_cases import NAMES_NO_JOB, use_case


@use_case(Backend.nodes, for_caller=NAMES_NO_JOB)
def nodes(backend: LocalBackend, query: NodesQuery) -> Nodes:
    return backend.node_answers.nodes(query)


def _own_containers(asker: AuthorizedBackend, query: ContainersQuery) -> Containers:
    node, cluster = asker.caller.node, query.cluster or DEFAULT_CLUSTER
    if node and not (node.cluster == cluster and node.is_called(query.host)):
        raise DeniedError(f"the token of {node.name} may ask only for that node's containers")
    return asker.unrestricted.containers(query)


@use_case(Backend.containers, for_caller=_own_containers)
def containers(backend: LocalBackend, query: ContainersQuery) -> Containers:
    return backend.node_answers.containers(query)
