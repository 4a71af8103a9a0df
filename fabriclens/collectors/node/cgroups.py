"""What a process's cgroups say: its Slurm step, and its pod and container."""

import re
from dataclasses import dataclass

# Matched from the right: the slice is configurable, and containers add a prefix.
SLURM_CGROUP = re.compile(
    r"/(?:slurm(?:_(?P<v1_node>[^/]+))?/uid_\d+|(?:(?P<v2_node>[^/]+)_)?slurmstepd\.scope)"
    r"/(?P<folder>job_(?P<job>\d+)|s[0-9A-Z]{13})/step_(?P<step>[^/]+)(?P<rest>/.*)?$"
)
# With the systemd and the cgroupfs driver, under containerd, CRI-O and Docker.
_POD_CGROUP = re.compile(
    r"/(?P<folder>[^/\n]*pod(?P<uid>[0-9a-f_-]{32,36})(?:\.slice)?)"
    r"[/:](?:(?:cri-containerd|crio|docker)[-:])?(?P<container>[0-9a-f]{64})"
)


@dataclass(frozen=True)
class InPod:
    uid: str
    container: str
    folder: str
    """The name of the pod's cgroup."""


def in_pod(cgroups: str) -> InPod | None:
    found = _POD_CGROUP.search(cgroups) if "pod" in cgroups else None
    return found and InPod(found["uid"].replace("_", "-"), found["container"], found["folder"])


def by_controller(cgroups: str) -> dict[str, str]:
    """Version 2 has the empty name."""
    return {
        controller: path
        for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", cgroups, re.MULTILINE)
        for controller in controllers.split(",")
    }
