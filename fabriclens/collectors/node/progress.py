"""Iteration times, from the files that a job's processes have open as their output."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.processes import JobProcess, JobProcesses
from fabriclens.collectors.node.step_times import LONGEST_LINE, StepTime, StepTimeParser
from fabriclens.config import AgentConfig
from fabriclens.model.records import HELPER_STEPS, Record

MOST_BYTES_PER_POLL = 2**20
# A counter that falls further than this was restarted; less is another rank repeating it.
RESTART_AFTER = 20


@dataclass
class _Tail:
    offset: int
    last_iteration: int | None = None
    last_end: float = 0


class Progress:
    def __init__(self, config: AgentConfig, processes: JobProcesses) -> None:
        self._proc, self._processes = config.proc, processes
        self._parser = StepTimeParser(config.progress_patterns)
        self._tails: dict[tuple[str, int, int], _Tail] = {}

    def read(self, now: float) -> Reading:
        by_job = defaultdict(list)
        for process in self._processes.scan():
            by_job[process.job].append(process)
        rows: list[Record] = []
        tails = {}
        for job, processes in by_job.items():
            for path, status, step in self._outputs(processes):
                # What was written before we looked cannot be dated.
                key = (job, status.st_dev, status.st_ino)
                tail = tails[key] = self._tails.get(key) or _Tail(status.st_size)
                steps, written = self._new_steps(path, tail)
                dated = _dated(steps, min(now, written), tail)
                rows += [
                    {"ts": end, "job": job, "step": step, "iteration": s.iteration, "duration_s": s.seconds}
                    for end, s in dated
                ]
        self._tails = tails
        return Reading({"iterations": rows})

    def _outputs(self, processes: list[JobProcess]) -> Iterator[tuple[Path, os.stat_result, str]]:
        """Through /proc, so that the job's own view of the file system does not matter."""
        working = {process.step for process in processes} - HELPER_STEPS
        seen = set()
        for process in sorted(processes, key=lambda process: (process.step in HELPER_STEPS, process.started)):
            ranks = (process.environment.get(name) for name in ("RANK", "SLURM_PROCID"))
            # One account of a step is enough; a log for each rank would give one from each node.
            if next(filter(None, ranks), "0") != "0":
                continue
            for descriptor in ("1", "2"):
                path = self._proc / str(process.pid) / "fd" / descriptor
                try:
                    status = path.stat()
                except OSError:
                    continue
                if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    # srun writes its tasks' output to the batch script's.
                    relayed = process.step in HELPER_STEPS and len(working) == 1
                    yield path, status, next(iter(working)) if relayed else process.step

    def _new_steps(self, path: Path, tail: _Tail) -> tuple[list[StepTime], float]:
        """The steps in the whole lines added since the last poll, and when the file was last written."""
        try:
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    return [], 0
                start = max(
                    tail.offset if tail.offset <= status.st_size else 0, status.st_size - MOST_BYTES_PER_POLL
                )
                file.seek(start)
                *lines, unfinished = re.split(rb"[\r\n]", file.read(status.st_size - start))
        except OSError:
            return [], 0
        tail.offset = status.st_size - (len(unfinished) if len(unfinished) <= LONGEST_LINE else 0)
        return [
            step for line in lines if (step := self._parser.parse(line.decode(errors="replace")))
        ], status.st_mtime


def _dated(steps: list[StepTime], written: float, tail: _Tail) -> list[tuple[float, StepTime]]:
    """Lines carry no reliable time, so lay the steps back to back up to the last write."""
    fresh = []
    for step in steps:
        advanced = (
            1
            if step.iteration is None or tail.last_iteration is None
            else step.iteration - tail.last_iteration
        )
        if advanced > 0 or advanced < -RESTART_AFTER:
            fresh.append((step, max(1, advanced) * step.seconds))
            tail.last_iteration = step.iteration
    if not fresh:
        return []
    taken = sum(seconds for _, seconds in fresh)
    # Times that add up to more than has passed are squeezed, so that none lands before the last.
    scale = min(1, max(written - tail.last_end, 1e-3) / taken)
    end, dated = written - taken * scale, []
    for step, seconds in fresh:
        end += seconds * scale
        dated.append((round(end, 6), step))
    tail.last_end = written
    return dated
