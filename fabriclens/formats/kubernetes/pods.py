"""What matters of a pod in the API server's JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Annotated

from pydantic import Field

from fabriclens.formats.kubernetes.owners import Membership, Metadata, membership
from fabriclens.formats.shapes import JsonObject, at, checked
from fabriclens.formats.timestamps import iso_stamp

GPU_RESOURCE = re.compile(r"[^/]+/(gpu(\.shared)?|mig-.+)")
MAX_RANKS_PER_POD = 256  # a bound on what a pod's own command line can claim
_GPU_SHARES = ("gpu-fraction", "gpu-memory")
_SIDECARS = ("istio-proxy", "linkerd-proxy")
_PER_NODE = re.compile(r"nproc[-_]per[-_]node[= ]+[\"']?([0-9]{1,3})\b", re.IGNORECASE)
# With these, torchrun numbers the nodes itself.
_RENDEZVOUS = re.compile(r"rdzv[-_]backend[= ]+[\"']?(c10d|etcd)", re.IGNORECASE)


class _Variable(JsonObject):
    name: str
    value: str = ""


class _Container(JsonObject):
    name: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    limits: Annotated[dict[str, str] | None, at("resources.limits")] = None


class _Spec(JsonObject):
    containers: tuple[_Container, ...] = ()
    node: Annotated[str, at("nodeName")] = ""
    hostname: str = ""
    on_host_network: Annotated[bool, at("hostNetwork")] = False
    restart_policy: Annotated[str, at("restartPolicy")] = ""
    claims: Annotated[object, at("resourceClaims")] = None


class _Run(JsonObject):
    container: Annotated[str, at("containerID")] = ""
    started: Annotated[str, at("startedAt")] = ""
    finished: Annotated[str, at("finishedAt")] = ""
    exit_code: Annotated[int | None, at("exitCode")] = None
    reason: str = ""


class _ContainerStatus(JsonObject):
    name: str = ""
    container: Annotated[str, at("containerID")] = ""
    before: Annotated[_Run | None, at("lastState.terminated")] = None
    ended: Annotated[_Run | None, at("state.terminated")] = None
    running: Annotated[_Run | None, at("state.running")] = None


class _Condition(JsonObject):
    type: str
    status: str = ""


class _Status(JsonObject):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    containers: Annotated[tuple[_ContainerStatus, ...], at("containerStatuses")] = ()


class _Pod(JsonObject):
    metadata: Metadata
    spec: _Spec = Field(default_factory=_Spec)
    status: _Status = Field(default_factory=_Status)


@dataclass(frozen=True)
class Life:
    """One run of a pod's main container."""

    container: str
    start: float
    end: float | None = None
    state: str = "RUNNING"
    """In Slurm's words."""


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    created: float
    node: str
    main: str
    """The name of the container that does the work."""
    lives: tuple[Life, ...]
    finished: bool
    """It will not run again."""
    member: Membership | None
    gpus: int = 0
    has_gpus: bool = False
    """Also where they are shared or claimed, and so not counted."""
    ranks: int = 1
    ranks_follow_index: bool = True
    user: str | None = None
    slurm_node: str | None = None
    """Its name in Slurm, if it runs slurmd."""


def read_pod(document: object, user_key: str = "") -> Pod | None:
    """None for one that is neither a job's nor a Slurm node."""
    pod = checked(_Pod, document, "a pod")
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    containers, marks = spec.containers or [_Container()], metadata.marks
    gpus = sum(map(_gpus, containers))
    has_gpus = bool(gpus or spec.claims or any(map(marks.get, _GPU_SHARES)))
    default = marks.get("kubectl.kubernetes.io/default-container")
    main = max(
        containers,
        key=lambda c: (c.name == "slurmd", _gpus(c), c.name == default, c.name not in _SIDECARS),
    )
    runs_slurm = main.name == "slurmd"
    member = None if runs_slurm else membership(metadata, has_gpus=has_gpus)
    if not member and not runs_slurm:
        return None
    launch = " ".join([*main.command, *main.args, *(f"{it.name}={it.value}" for it in main.env)])
    per_node = _PER_NODE.search(launch)
    lives = tuple(_lives(metadata, status, main.name))
    # A sidecar may keep the pod running after its work is done.
    done = bool(lives) and lives[-1].state == "COMPLETED" and spec.restart_policy != "Always"
    hostname = spec.node.split(".")[0] if spec.on_host_network else spec.hostname
    return Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        created=_time(metadata.created) or 0,
        node=spec.node,
        main=main.name,
        lives=lives if spec.node else (),
        finished=done or status.phase in ("Succeeded", "Failed"),
        member=member,
        gpus=gpus,
        has_gpus=has_gpus,
        # NCCL has a rank for each GPU, however many processes hold them.
        ranks=min(MAX_RANKS_PER_POD, max(1, int(per_node[1]) if per_node else gpus)),
        ranks_follow_index=not _RENDEZVOUS.search(launch),
        user=marks.get(user_key),
        slurm_node=(hostname or metadata.name) if runs_slurm else None,
    )


def _gpus(container: _Container) -> int:
    counts = (count for name, count in (container.limits or {}).items() if GPU_RESOURCE.fullmatch(name))
    return sum(int(count) for count in counts if re.fullmatch(r"[0-9]{1,6}", count))


def _time(text: str) -> float | None:
    """The kubelet writes the epoch for a time that it does not know."""
    return iso_stamp(text, UTC) or None


def _lives(metadata: Metadata, status: _Status, main: str) -> Iterator[Life]:
    """The one before and the present one: the API keeps no more."""
    own = next((it for it in status.containers if it.name == main), _ContainerStatus())
    disrupted = any(it.type == "DisruptionTarget" and it.status == "True" for it in status.conditions)
    stopped = "PREEMPTED" if disrupted else "CANCELLED" if metadata.deleted else ""
    for run, why in ((own.before, ""), (own.ended or own.running, stopped)):
        if not run or not (start := _time(run.started)):
            continue
        named = run.container or (own.container if run is not own.before else "")
        container = named.rpartition("/")[2] or f"{metadata.uid}-{start:.0f}"
        if run.exit_code is not None:
            state = "OUT_OF_MEMORY" if run.reason == "OOMKilled" else why or "FAILED"
            state = state if run.exit_code or why else "COMPLETED"
            yield Life(container, start, max(start, _time(run.finished) or start), state)
        elif status.phase not in ("Succeeded", "Failed"):
            yield Life(container, start)
