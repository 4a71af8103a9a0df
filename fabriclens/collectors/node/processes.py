"""Which of this node's processes belong to which Slurm job and step, read from their cgroups."""

import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path

# Matched from the right: the slice is configurable, and containers add a prefix.
_SLURM_CGROUP = re.compile(
    r"/(?:slurm(?:_(?P<v1_node>[^/]+))?/uid_\d+|(?:(?P<v2_node>[^/]+)_)?slurmstepd\.scope)"
    r"/(?P<folder>job_(?P<job>\d+)|s[0-9A-Z]{13})/step_(?P<step>[^/]+)(?P<rest>/.*)?$"
)
_DAEMONS = ("slurmstepd",)


@dataclass(frozen=True)
class JobProcess:
    pid: int
    job: str
    step: str
    started: int
    """Clock ticks after boot."""
    environment: dict[str, str]
    """Empty where the agent may not read it."""
    job_cgroup: str | None
    """The job's folder in the cgroup v2 tree."""
    cpu_cgroup: str | None
    """The process's folder in the cgroup v1 cpu tree."""


class JobProcesses:
    """One scan of /proc serves all the collectors of a poll."""

    def __init__(self, proc: Path, node: str, fresh_s: float) -> None:
        self._proc, self._node, self._fresh_s = proc, node, fresh_s
        self._lock = threading.Lock()
        self._scanned = -float("inf")
        self._found: list[JobProcess] = []

    def scan(self) -> list[JobProcess]:
        with self._lock:
            if time.monotonic() - self._scanned >= self._fresh_s:
                self._scanned = time.monotonic()
                self._found = [
                    found
                    for folder in self._proc.iterdir()
                    if folder.name.isdigit() and (found := self._read(folder))
                ]
            return self._found

    def _read(self, folder: Path) -> JobProcess | None:
        try:
            cgroups = (folder / "cgroup").read_text(errors="replace")
            if "/step_" not in cgroups:
                return None
            name, _, fields = (folder / "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
        except OSError:
            return None
        paths = {
            c: path
            for line in cgroups.splitlines()
            for _, cs, path in [line.split(":", 2)]
            for c in cs.split(",")
        }
        match = next(filter(None, map(_SLURM_CGROUP.search, paths.values())), None)
        # With several slurmd on one kernel, the path says whose process it is.
        if (
            not match
            or (match["v1_node"] or match["v2_node"] or self._node) != self._node
            or name in _DAEMONS
        ):
            return None
        environment = _environment(folder)
        # A SLUID does not hold the job's id.
        if not (job := match["job"] or environment.get("SLURM_JOB_ID")):
            return None
        unified = _SLURM_CGROUP.search(paths.get("", ""))
        job_cgroup = paths[""][: unified.end("folder")] if unified else None
        return JobProcess(
            int(folder.name),
            job,
            match["step"],
            int(fields.split()[19]),
            environment,
            job_cgroup,
            paths.get("cpu"),
        )


def _environment(folder: Path) -> dict[str, str]:
    try:
        entries = (folder / "environ").read_text(errors="replace").split("\0")
    except OSError:
        return {}
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
