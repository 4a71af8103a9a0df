"""Which job a pod belongs to, and its place in it, from the marks that its controller leaves on it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from fabriclens.formats.shapes import JsonObject, Whole, at

_JOBSET, _KUBEFLOW, _LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
_INDEXES = (
    "batch.kubernetes.io/job-completion-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
    "kueue.x-k8s.io/pod-group-pod-index",
)
_GROUPS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "kueue.x-k8s.io/pod-group-name",
)
# A scheduler makes one of these for a pod that names no group.
_MADE_GROUP = re.compile(r"(?:pg-|podgroup)?(.*?)-?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:-\d+)?")
_LEADERS = ("master", "launcher", "leader", "chief")
# Kubeflow's name for the pod that runs mpirun, and Volcano's.
_LAUNCHERS = ("launcher", "mpimaster")


class _Owner(JsonObject):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(JsonObject):
    uid: str
    namespace: str
    name: str
    created: Annotated[str, at("creationTimestamp")] = ""
    deadline: Annotated[str, at("deletionTimestamp")] = ""
    grace_s: Annotated[Whole, at("deletionGracePeriodSeconds")] = 0
    owners: Annotated[tuple[_Owner, ...], at("ownerReferences")] = ()
    annotations: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)

    @property
    def marks(self) -> dict[str, str]:
        """Controllers differ, also by version, in which are labels and which annotations."""
        return self.annotations | self.labels


@dataclass(frozen=True)
class Membership:
    name: str
    uid: str = ""
    """Tells apart two jobs of one name. Empty where the pod does not say."""
    role: str = ""
    index: int | None = None
    """Within its role and replica."""
    replica: int = 0
    part: str = ""
    """Parts of a job run and restart on their own."""
    among_workers: bool = False
    """A launcher that also works, and is numbered with the workers."""

    @property
    def launches(self) -> bool:
        return self.role in _LAUNCHERS

    @property
    def team(self) -> tuple[bool, str, int]:
        """Ranks are numbered through the teams in this order."""
        role = "worker" if self.among_workers else self.role
        return not role.endswith(_LEADERS), role, self.replica


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else None


def membership(metadata: Metadata, *, has_gpus: bool) -> Membership | None:
    """None for a pod that is no job's work."""
    marks, owner = metadata.marks, max(metadata.owners or [_Owner()], key=lambda it: it.controller)
    kind, owner_name, uid = owner.kind, owner.name, owner.uid
    index = _number(next(filter(None, map(marks.get, _INDEXES)), None))
    # Run:ai holds each shared GPU with an idle pod of its own.
    if "runai-gpu-group" in marks and metadata.name.startswith("gpu-reservation"):
        return None
    # A TrainJob runs as a JobSet of its own name.
    if name := marks.get(f"{_JOBSET}jobset-name"):
        role, replica = marks.get(f"{_JOBSET}replicatedjob-name", ""), marks.get(f"{_JOBSET}job-index")
        member = Membership(name, marks.get(f"{_JOBSET}jobset-uid", ""), role, index, _number(replica) or 0)
        return None if role.endswith("initializer") else member
    if name := marks.get(f"{_KUBEFLOW}job-name"):
        return _of_kubeflow(name, marks, "" if kind == "Job" else uid)
    if name := marks.get(f"{_LWS}name"):
        index, part = _number(marks.get(f"{_LWS}worker-index")), _number(marks.get(f"{_LWS}group-index"))
        return Membership(name, index=index, part=str(part or 0))
    if name := marks.get("volcano.sh/job-name"):
        return Membership(name, uid, marks.get("volcano.sh/task-spec", "").lower(), index)
    group = next(filter(None, map(marks.get, _GROUPS)), "")
    made = _MADE_GROUP.fullmatch(group)
    if group and not made:
        return Membership(group, role=owner_name, index=index)
    if kind == "Job" or (kind == "StatefulSet" and has_gpus):
        return Membership(owner_name, uid, index=index)
    if made and (name := marks.get("workloadName") or made[1]):
        return Membership(name, made[2], index=index)
    return Membership(metadata.name, metadata.uid) if has_gpus and kind != "DaemonSet" else None


def _of_kubeflow(name: str, marks: Mapping[str, str], uid: str) -> Membership:
    role = (marks.get(f"{_KUBEFLOW}replica-type") or marks.get(f"{_KUBEFLOW}job-role", "")).lower()
    index = _number(marks.get(f"{_KUBEFLOW}replica-index"))
    # With runLauncherAsWorker, mpi-operator gives the launcher 0 and counts the workers from 1.
    works = marks.get(f"{_KUBEFLOW}operator-name") == "mpi-operator" and index is not None
    return Membership(name, uid, role, index, among_workers=works and role == "launcher")
