"""What all nodes ask for, at once and often. Each answer is worked out for the whole cluster, and kept."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from cachetools import TLRUCache, TTLCache

from fabriclens.correlator.cluster import Cluster
from fabriclens.correlator.names import Names
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.health.nodes import check_nodes
from fabriclens.model import units
from fabriclens.model.containers import Container, Containers
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.names import short_name
from fabriclens.model.nodes import NodeHealth, Nodes, worst
from fabriclens.model.queries import ContainersQuery, NodesQuery
from fabriclens.model.records import DEFAULT_CLUSTER
from fabriclens.model.times import moment
from fabriclens.store.buckets import read_clusters
from fabriclens.store.engine import Engine
from fabriclens.store.facts import read_running_containers

KEPT_SHARE_OF_WINDOW, CONTAINERS_KEPT_S, MOST_KEPT = 0.05, 5, 16


def slurm_nodes_by_machine(engine: Engine, cluster: str, names: Names) -> dict[str, list[str]]:
    machines = {row["slurm_node"]: row["host"] for row in read_running_containers(engine, cluster)}
    by_machine = defaultdict(list)
    for node in sorted(filter(None, machines)):
        by_machine[names.device(machines[node])].append(node)
    return dict(by_machine)


@dataclass(frozen=True)
class _Checked:
    whole: Nodes
    by_name: Mapping[str, NodeHealth]
    names: Names


class NodeChecks:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._kept: TLRUCache[tuple[str | None, float | None, float], _Checked] = TLRUCache(
            MOST_KEPT, lambda key, _, now: now + KEPT_SHARE_OF_WINDOW * key[2]
        )

    def nodes(self, query: NodesQuery) -> Nodes:
        try:
            asked = expand_hosts(query.nodes or "")
        except ValueError as error:
            raise BadInputError(
                f"'{units.shortened(query.nodes or '', 60)}' is not a host list: {error}"
            ) from None
        with self._lock:
            if not (checked := self._kept.get(key := (query.cluster, query.at, query.window_s))):
                checked = self._kept[key] = self._check(query)
        if query.nodes is None:
            return checked.whole
        nodes = {(node := _named(checked, name)).node: node for name in asked}.values()
        return checked.whole.model_copy(
            update={"nodes": list(nodes), "status": worst(n.status for n in nodes)}
        )

    def _check(self, query: NodesQuery) -> _Checked:
        known = [name for name in read_clusters(self._engine) if query.cluster in (None, name)]
        if not known:
            where = f" for cluster {query.cluster}" if query.cluster else ""
            raise NotFoundError(f"no samples are stored{where}; run `fabriclens agent` on the nodes")
        if len(known) > 1:
            raise BadInputError(
                f"there are several clusters; name one of {units.listing(known, 8)} with --cluster"
            )
        at = max(1, time.time() if query.at is None else query.at)
        cluster = Cluster(self._engine, known[0], max(0, at - query.window_s), at)
        names = cluster.fabric.names
        nodes = check_nodes(cluster, slurm_nodes_by_machine(self._engine, cluster.name, names))
        whole = Nodes(
            cluster=cluster.name,
            at=moment(at),
            window_s=query.window_s,
            status=worst(node.status for node in nodes),
            nodes=nodes,
            drainable=[name for node in nodes if any(p.hard for p in node.problems) for name in node.names],
        )
        by_name = {node.node: node for node in nodes} | {name: n for n in nodes for name in n.slurm_nodes}
        return _Checked(whole, by_name, names)


def _named(checked: _Checked, name: str) -> NodeHealth:
    if known := checked.by_name.get(name) or checked.by_name.get(checked.names.device(name)):
        return known
    unknown = "nothing is known of this node"
    return NodeHealth(node=name, status="unknown", reason=unknown, missing=[unknown])


class RunningContainers:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._kept: TTLCache[str, dict[str, list[Container]]] = TTLCache(MOST_KEPT, CONTAINERS_KEPT_S)

    def on_host(self, query: ContainersQuery) -> Containers:
        with self._lock:
            if (by_host := self._kept.get(cluster := query.cluster or DEFAULT_CLUSTER)) is None:
                by_host = defaultdict(list)
                for row in read_running_containers(self._engine, cluster):
                    if row["job"] and row["step"]:
                        by_host[short_name(row["host"]).casefold()].append(Container.model_validate(row))
                self._kept[cluster] = by_host
        return Containers(containers=by_host.get(short_name(query.host).casefold(), []))
