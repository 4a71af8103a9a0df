"""Which of this node's processes belong to which Slurm job, step and rank, read from their cgroups."""

import math
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fabriclens.collectors.node.kernel_files import text_of
from fabriclens.model.records import HELPER_STEPS, Record

# Set for the samplers of `fabriclens record`, which are no part of the job's work.
SAMPLER_MARK = "FABRICLENS_SAMPLER"

# Matched from the right: the slice is configurable, and containers add a prefix.
_SLURM_CGROUP = re.compile(
    r"/(?:slurm(?:_(?P<v1_node>[^/]+))?/uid_\d+|(?:(?P<v2_node>[^/]+)_)?slurmstepd\.scope)"
    r"/(?P<folder>job_(?P<job>\d+)|s[0-9A-Z]{13})/step_(?P<step>[^/]+)(?P<rest>/.*)?$"
)
_DAEMON = "slurmstepd"
# A process joins its step as it starts. The longer one has stayed outside, the longer it goes unasked.
LONGEST_UNASKED_S = 120


@dataclass(frozen=True)
class Owner:
    uid: int
    gid: int
    groups: tuple[int, ...]


@dataclass(frozen=True)
class JobProcess:
    pid: int
    parent: int
    job: str
    step: str
    started: int
    """Clock ticks after boot."""
    owner: Owner
    environment: dict[str, str] | None
    """None where the agent may not read it."""
    job_cgroup: str | None
    """The job's folder in the cgroup v2 tree."""
    cpu_cgroup: str | None
    """The process's folder in the cgroup v1 cpu tree."""
    rank: int | None = None

    def variable(self, *names: str) -> str:
        """The first of these that is set."""
        return next(filter(None, map((self.environment or {}).get, names)), "")

    @property
    def place(self) -> Record:
        return {"job": self.job, "step": self.step, "rank": self.rank}


class JobProcesses:
    """One scan of /proc serves all the collectors of a poll."""

    def __init__(self, proc: Path, node: str, fresh_s: float, only_job: str | None = None) -> None:
        self._proc, self._node, self._fresh_s, self._only_job = proc, node, fresh_s, only_job
        self._lock = threading.Lock()
        self._scanned = -float("inf")
        self._found: list[JobProcess] = []
        self._outside: dict[str, tuple[float, float]] = {}

    def scan(self) -> list[JobProcess]:
        # A process that is stuck in the kernel can block a scan. The others then go on with the last one.
        if self._lock.acquire(timeout=max(2, self._fresh_s)):
            try:
                if time.monotonic() - self._scanned >= self._fresh_s:
                    self._scanned = time.monotonic()
                    self._found = self._scan()
            finally:
                self._lock.release()
        return self._found

    def by_pid(self) -> dict[int, JobProcess]:
        return {process.pid: process for process in self.scan()}

    def _scan(self) -> list[JobProcess]:
        found = [p for pid, cgroups in self._in_steps() if (p := self._read(self._proc / pid, cgroups))]
        # A SLUID does not hold the job's id; a process under it, or its daemon's title, does.
        ids = {p.job_cgroup: job for p in found if not p.job and (job := self._job_id(p))}
        steps = defaultdict(list)
        for process in found:
            if (job := process.job or ids.get(process.job_cgroup, "")) and self._only_job in (None, job):
                steps[job, process.step].append(replace(process, job=job))
        return [
            ranked
            for processes in steps.values()
            if not any(process.variable(SAMPLER_MARK) for process in processes)
            for ranked in _with_ranks(processes)
        ]

    def _job_id(self, process: JobProcess) -> str:
        title = re.match(rf"{_DAEMON}: \[(\d+)\.", text_of(self._proc / str(process.parent) / "cmdline"))
        own = process.variable("SLURM_JOB_ID")
        return title[1] if title else own if own.isdigit() else ""

    def _in_steps(self) -> Iterator[tuple[str, str]]:
        """Each pid in a step, with its cgroups. Most others are kernel threads, and are asked less often."""
        now, outside = time.monotonic(), {}
        for pid in filter(str.isdigit, os.listdir(self._proc)):  # noqa: PTH208
            first_seen, asked = self._outside.get(pid, (now, -math.inf))
            if now - asked < min(asked - first_seen, LONGEST_UNASKED_S):
                outside[pid] = (first_seen, asked)
            elif "/step_" in (cgroups := text_of(f"{self._proc}/{pid}/cgroup")):
                yield pid, cgroups
            else:
                outside[pid] = (first_seen, now)
        self._outside = outside

    def _read(self, folder: Path, cgroups: str) -> JobProcess | None:
        paths = {
            controller: path
            for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", cgroups, re.MULTILINE)
            for controller in controllers.split(",")
        }
        match = next(filter(None, map(_SLURM_CGROUP.search, paths.values())), None)
        name, _, rest = text_of(folder / "stat").partition("(")[2].rpartition(")")
        fields, owner = rest.split(), _owner(text_of(folder / "status"))
        # With several slurmd on one kernel, the path says whose process it is.
        elsewhere = match and (match["v1_node"] or match["v2_node"] or self._node) != self._node
        if not match or elsewhere or name == _DAEMON or not owner or len(fields) < 20 or fields[0] == "Z":
            return None
        unified = _SLURM_CGROUP.search(paths.get("", ""))
        return JobProcess(
            pid=int(folder.name),
            parent=int(fields[1]),
            job=match["job"] or "",
            step=match["step"],
            started=int(fields[19]),
            owner=owner,
            environment=_environment(folder),
            job_cgroup=paths[""][: unified.end("folder")] if unified else None,
            cpu_cgroup=paths.get("cpu"),
        )


def _owner(status: str) -> Owner | None:
    """The real ids: the folder of a process that cannot be traced belongs to root."""
    ids = dict(re.findall(r"^(Uid|Gid|Groups):[ \t]*([\d \t]*)$", status, re.MULTILINE))
    if not (ids.get("Uid") and ids.get("Gid")):
        return None
    return Owner(
        int(ids["Uid"].split()[0]), int(ids["Gid"].split()[0]), tuple(map(int, ids.get("Groups", "").split()))
    )


def _environment(folder: Path) -> dict[str, str] | None:
    try:
        entries = (folder / "environ").read_text(errors="replace").split("\0")
    except PermissionError:
        return None
    except OSError:
        return {}
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _with_ranks(processes: list[JobProcess]) -> list[JobProcess]:
    """Under torchrun or mpirun, Slurm numbers only the launchers."""
    by_slurm = () if processes[0].step in HELPER_STEPS else ("SLURM_PROCID",)
    for variable in ("RANK", "OMPI_COMM_WORLD_RANK", *by_slurm):
        numbers = [re.fullmatch(r"[0-9]{1,7}", process.variable(variable)) for process in processes]
        if any(numbers):
            return [
                replace(p, rank=int(n[0]) if n else None) for p, n in zip(processes, numbers, strict=True)
            ]
    return processes
