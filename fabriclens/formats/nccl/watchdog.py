"""PyTorch's watchdog lines. The ranks that print them are waiting; the cause is a rank that does not."""

import re
from dataclasses import dataclass

from fabriclens.formats.logs.lines import Line
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.records import Record

MAX_QUOTE_LENGTH, MAX_SEARCHED_LENGTH = 200, 500  # an exception is named at the start of its line
_TIMEOUT = re.compile(
    r"\[Rank (\d{1,7})\] Watchdog caught collective operation timeout: "
    r"WorkNCCL\((?:SeqNum=(\d{1,18}), )?OpType=(\w+),.*?\) ran for (\d{1,12}) milliseconds"
)
_PROGRESS = re.compile(r"ast enqueued (?:NCCL )?work: (\d{1,18}), last completed (?:NCCL )?work: (\d{1,18})")
# These only pick the words to quote for a rank that is not waiting. The signatures say what an error means.
_FATAL = re.compile(r"(?:CUDA|HIP) (?:out of memory|error).*|Segmentation fault.*")
_EXCEPTION = re.compile(r"\b\w+Error: .*")


@dataclass
class _Wait:
    stamp: float | None
    op: str | None = None
    sequence: int | None = None
    waited_s: float | None = None
    completed: int | None = None


class Watchdog:
    def __init__(self) -> None:
        self._waits: dict[int, _Wait] = {}
        self._unlabelled: dict[int, _Wait] = {}
        """By the rank in its group, for a PyTorch too old to print the rank in the job."""
        self._seen_ranks: set[int] = set()
        self._errors: dict[tuple[str, int], tuple[bool, str]] = {}
        self._tasks_are_ranks: bool | None = None
        self._changed = False
        self._skipped = 0

    def feed(self, line: Line) -> bool:
        rank, task, text = line.rank, line.task, line.text
        if rank is not None:
            self._seen_ranks.add(rank)
            if task is not None:
                self._tasks_are_ranks = self._tasks_are_ranks is not False and task == rank
        if "Watchdog caught" in text:
            self._timeout(text, line.stamp, rank)
            return True
        if rank is not None and "ast enqueued" in text and (found := _PROGRESS.search(text)):
            if int(found[1]) > int(found[2]):
                self._waits.setdefault(rank, _Wait(line.stamp)).completed = int(found[2])
                self._changed = True
        elif rank is not None:
            self._note_error(("rank", rank), text)
        elif task is not None:
            self._note_error(("task", task), text)
        return False

    def _timeout(self, line: str, stamp: float | None, rank: int | None) -> None:
        if not (found := _TIMEOUT.search(line)):
            self._skipped += 1
            return
        waits, rank = (self._unlabelled, int(found[1])) if rank is None else (self._waits, rank)
        sequence, earlier = int(found[2]) if found[2] else None, waits.get(rank)
        # Each rank repeats its message.
        if not earlier or not earlier.op or earlier.sequence != sequence:
            completed = earlier.completed if earlier and not earlier.op else None
            waits[rank] = _Wait(stamp, found[3], sequence, int(found[4]) / 1000, completed)
            self._changed = True

    def _note_error(self, process: tuple[str, int], line: str) -> None:
        fatal = _FATAL.search(line) if "CUDA" in line or "HIP" in line or "fault" in line else None
        found = fatal or (_EXCEPTION.search(line, 0, MAX_SEARCHED_LENGTH) if "Error: " in line else None)
        # The first fatal one is the cause of those after it.
        if found and not self._errors.get(process, (False,))[0]:
            self._errors[process] = (bool(fatal), found[0].strip()[:MAX_QUOTE_LENGTH])

    def take(self, origin: Origin) -> Parsed:
        """Nothing, unless a time-out has been read since the last call."""
        parsed = Parsed("torch-watchdog", skipped=self._skipped)
        waits = self._waits if any(wait.op for wait in self._waits.values()) else self._unlabelled
        if not (self._changed and waits):
            return parsed
        self._changed = False
        label: Record = {**origin.in_step, "source": "watchdog"}
        times = {rank: wait.stamp or origin.time for rank, wait in waits.items()}
        for rank, wait in sorted(waits.items()):
            parsed.records["rank_states"].append(
                {"ts": times[rank], **label, "rank": rank, "state": "waiting", "op": wait.op}
                | {"sequence": wait.sequence, "completed": wait.completed, "waited_s": wait.waited_s}
            )
        parsed.records["events"] = [
            {
                "ts": times[rank],
                "device": origin.host,
                "kind": "watchdog_timeout",
                "component": f"rank {rank}",
                "text": f"rank {rank} timed out in {wait.op} {wait.sequence} after {wait.waited_s:.0f} s",
            }
            for rank, wait in sorted(waits.items())
            if wait.waited_s is not None
        ]
        labels = ("rank", "task") if self._tasks_are_ranks else ("rank",)
        failing = {rank for kind, rank in self._errors if kind in labels}
        for rank in sorted((self._seen_ranks | failing) - waits.keys()):
            errors = [self._errors[kind, rank] for kind in labels if (kind, rank) in self._errors]
            state: Record = {"rank": rank, "state": "outside", "text": max(errors, default=(0, None))[1]}
            parsed.records["rank_states"].append({"ts": max(times.values()), **label, **state})
        parsed.details = {"timed_out": sorted(rank for rank, wait in waits.items() if wait.op)}
        return parsed
