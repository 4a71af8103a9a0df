"""Routes that all nodes call at once. They wait in lines of their own, and keep no question waiting."""

from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request

from fabriclens.api.middleware import caller_in
from fabriclens.model.answers.containers import Containers
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.errors import DeniedError
from fabriclens.model.queries import ContainersQuery, NodesQuery
from fabriclens.model.records import DEFAULT_CLUSTER
from fabriclens.service.backend import LocalBackend


def node_routes(backend: LocalBackend) -> APIRouter:
    routes, checking, listing = APIRouter(tags=["nodes"]), CapacityLimiter(1), CapacityLimiter(1)
    asking = CapacityLimiter(1)

    @routes.get("/nodes")
    async def nodes(request: Request, query: Annotated[NodesQuery, Query()]) -> Nodes:
        """Whether each node is fit for the next job. The answer is kept for a twentieth of the window."""
        # A user's question, or one about the past, is no health check and must delay none.
        is_check = caller_in(request).role != "user" and query.at is None
        return await to_thread.run_sync(backend.nodes, query, limiter=checking if is_check else asking)

    @routes.get("/containers")
    async def containers(request: Request, query: Annotated[ContainersQuery, Query()]) -> Containers:
        """The running containers of Kubernetes' jobs on one host, each with its job, step and ranks."""
        node, cluster = caller_in(request).node, query.cluster or DEFAULT_CLUSTER
        if node and not (node.cluster == cluster and node.is_called(query.host)):
            raise DeniedError(f"the token of {node.name} may ask only for that node's containers")
        return await to_thread.run_sync(backend.containers, query, limiter=listing)

    return routes
