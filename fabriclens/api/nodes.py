"""Routes that all nodes call at once. They wait in lines of their own, and keep no question waiting."""

from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query

from fabriclens.model.containers import Containers
from fabriclens.model.nodes import Nodes
from fabriclens.model.queries import ContainersQuery, NodesQuery
from fabriclens.service.lens import Lens


def node_routes(lens: Lens) -> APIRouter:
    routes, checking, listing = APIRouter(tags=["nodes"]), CapacityLimiter(1), CapacityLimiter(1)

    @routes.get("/nodes")
    async def nodes(query: Annotated[NodesQuery, Query()]) -> Nodes:
        """Whether each node is fit for the next job. The answer is kept for a twentieth of the window."""
        return await to_thread.run_sync(lens.nodes, query, limiter=checking)

    @routes.get("/containers")
    async def containers(query: Annotated[ContainersQuery, Query()]) -> Containers:
        """The running containers of Kubernetes' jobs on one host, each with its job, step and ranks."""
        return await to_thread.run_sync(lens.containers, query, limiter=listing)

    return routes
