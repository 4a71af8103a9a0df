"""What all nodes ask for, at once and often. Each answer is worked out for the whole cluster, and kept."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache, TTLCache

from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.topology.port_names import PortNames
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.health.nodes import check_nodes
from fabriclens.model import units
from fabriclens.model.answers.containers import Container, Containers
from fabriclens.model.answers.nodes import NodeHealth, Nodes, worst
from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.names import short_name
from fabriclens.model.queries import ContainersQuery, NodesQuery
from fabriclens.model.ranges import count_hosts
from fabriclens.model.records import DEFAULT_CLUSTER
from fabriclens.model.times import moment
from fabriclens.store.change_log import read_clusters
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import read_running_containers

KEPT_SHARE_OF_WINDOW, CONTAINERS_KEPT_S, MAX_KEPT = 0.05, 5, 16
MAX_ASKED = 50_000


def slurm_nodes_by_machine(engine: Engine, cluster: str, names: PortNames) -> dict[str, list[str]]:
    machines = {row["slurm_node"]: row["host"] for row in read_running_containers(engine, cluster)}
    by_machine = defaultdict(list)
    for node in sorted(filter(None, machines)):
        by_machine[names.device(machines[node])].append(node)
    return dict(by_machine)


@dataclass(frozen=True)
class _Checked:
    whole: Nodes
    by_name: Mapping[str, NodeHealth]
    names: PortNames


@dataclass
class _Slot:
    """Whoever asks the same waits for the same check, and for no other."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    checked: _Checked | None = None
    until: float = 0


class NodeChecks:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._slots: LRUCache[tuple[str | None, float | None, float], _Slot] = LRUCache(MAX_KEPT)

    def nodes(self, query: NodesQuery) -> Nodes:
        asked = _expanded(query.nodes or "")
        with self._lock:
            slot = self._slots.setdefault((query.cluster, query.at, query.window_s), _Slot())
        with slot.lock:
            if not slot.checked or time.monotonic() >= slot.until:
                slot.checked = self._check(query)
                slot.until = time.monotonic() + KEPT_SHARE_OF_WINDOW * query.window_s
            checked = slot.checked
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
        cluster = ClusterSnapshot(self._engine, known[0], max(0, at - query.window_s), at)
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


def _expanded(host_list: str) -> tuple[str, ...]:
    try:
        if count_hosts(host_list) > MAX_ASKED:
            raise ValueError(f"it has over {MAX_ASKED:,} names")
        # Past its cache, which callers could fill.
        return expand_hosts.__wrapped__(host_list)
    except ValueError as error:
        raise BadInputError(f"'{units.shortened(host_list, 60)}' is not a host list: {error}") from None


def _named(checked: _Checked, name: str) -> NodeHealth:
    if known := checked.by_name.get(name) or checked.by_name.get(checked.names.device(name)):
        return known
    unknown = "nothing is known of this node"
    return NodeHealth(node=name, status="unknown", reason=unknown, missing=[unknown])


class RunningContainers:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._kept: TTLCache[str, dict[str, list[Container]]] = TTLCache(MAX_KEPT, CONTAINERS_KEPT_S)

    def on_host(self, query: ContainersQuery) -> Containers:
        with self._lock:
            if (by_host := self._kept.get(cluster := query.cluster or DEFAULT_CLUSTER)) is None:
                by_host = defaultdict(list)
                for row in read_running_containers(self._engine, cluster):
                    if row["job"] and row["step"]:
                        by_host[short_name(row["host"]).casefold()].append(Container.model_validate(row))
                self._kept[cluster] = by_host
        return Containers(containers=by_host.get(short_name(query.host).casefold(), []))
