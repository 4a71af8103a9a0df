"""What matters of a pod in the API server's JSON."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from fabriclens.formats.kubernetes.owners import Membership, marks_of, membership
from fabriclens.formats.stamps import iso_stamp

GPU_RESOURCE = re.compile(r"[^/]+/(gpu(\.shared)?|mig-.+)")
MOST_RANKS_PER_POD = 256
_GPU_SHARES = ("gpu-fraction", "gpu-memory")
_SIDECARS = ("istio-proxy", "linkerd-proxy")
_PER_NODE = re.compile(r"nproc[-_]per[-_]node[= ]+[\"']?([0-9]{1,3})\b", re.IGNORECASE)
# With these, torchrun numbers the nodes itself.
_RENDEZVOUS = re.compile(r"rdzv[-_]backend[= ]+[\"']?(c10d|etcd)", re.IGNORECASE)

Json = Mapping[str, Any]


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


def read_pod(pod: Json, user_key: str = "") -> Pod | None:
    """None for one that is neither a job's nor a Slurm node."""
    metadata, spec, status = pod["metadata"], pod.get("spec") or {}, pod.get("status") or {}
    containers, marks = spec.get("containers") or [{"name": ""}], marks_of(metadata)
    gpus = sum(map(_gpus, containers))
    has_gpus = bool(gpus or spec.get("resourceClaims") or any(map(marks.get, _GPU_SHARES)))
    default = marks.get("kubectl.kubernetes.io/default-container")
    main = max(
        containers,
        key=lambda c: (c["name"] == "slurmd", _gpus(c), c["name"] == default, c["name"] not in _SIDECARS),
    )
    runs_slurm = main["name"] == "slurmd"
    member = None if runs_slurm else membership(metadata, has_gpus=has_gpus)
    if not member and not runs_slurm:
        return None
    variables = (f"{it['name']}={it.get('value', '')}" for it in main.get("env") or ())
    launch = " ".join([*(main.get("command") or ()), *(main.get("args") or ()), *variables])
    per_node = _PER_NODE.search(launch)
    lives = tuple(_lives(metadata, status, main["name"]))
    # A sidecar may keep the pod running after its work is done.
    done = bool(lives) and lives[-1].state == "COMPLETED" and spec.get("restartPolicy") != "Always"
    hostname = spec.get("nodeName", "").split(".")[0] if spec.get("hostNetwork") else spec.get("hostname")
    return Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        created=_time(metadata.get("creationTimestamp")) or 0,
        node=spec.get("nodeName", ""),
        main=main["name"],
        lives=lives if spec.get("nodeName") else (),
        finished=done or status.get("phase") in ("Succeeded", "Failed"),
        member=member,
        gpus=gpus,
        has_gpus=has_gpus,
        # NCCL has a rank for each GPU, however many processes hold them.
        ranks=min(MOST_RANKS_PER_POD, max(1, int(per_node[1]) if per_node else gpus)),
        ranks_follow_index=not _RENDEZVOUS.search(launch),
        user=marks.get(user_key),
        slurm_node=(hostname or metadata["name"]) if runs_slurm else None,
    )


def _gpus(container: Json) -> int:
    limits = (container.get("resources") or {}).get("limits") or {}
    counts = (str(count) for name, count in limits.items() if GPU_RESOURCE.fullmatch(name))
    return sum(int(count) for count in counts if re.fullmatch(r"[0-9]{1,6}", count))


def _time(text: str | None) -> float | None:
    """The kubelet writes the epoch for a time that it does not know."""
    return iso_stamp(text or "", UTC) or None


def _lives(metadata: Json, status: Json, main: str) -> Iterator[Life]:
    """The one before and the present one: the API keeps no more."""
    own: Json = next((it for it in status.get("containerStatuses") or () if it["name"] == main), {})
    now, before = own.get("state") or {}, own.get("lastState") or {}
    conditions = status.get("conditions") or ()
    disrupted = any(it["type"] == "DisruptionTarget" and it["status"] == "True" for it in conditions)
    stopped = "PREEMPTED" if disrupted else "CANCELLED" if metadata.get("deletionTimestamp") else ""
    for told, why in ((before.get("terminated"), ""), (now.get("terminated") or now.get("running"), stopped)):
        if not told or not (start := _time(told.get("startedAt"))):
            continue
        named = told.get("containerID") or (
            own.get("containerID") if told is not before.get("terminated") else ""
        )
        container = (named or "").rpartition("/")[2] or f"{metadata['uid']}-{start:.0f}"
        if "exitCode" in told:
            state = "OUT_OF_MEMORY" if told.get("reason") == "OOMKilled" else why or "FAILED"
            state = state if told["exitCode"] or why else "COMPLETED"
            yield Life(container, start, max(start, _time(told.get("finishedAt")) or start), state)
        elif status.get("phase") not in ("Succeeded", "Failed"):
            yield Life(container, start)
