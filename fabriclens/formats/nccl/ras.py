"""The reports of NCCL's RAS subsystem, as text or JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, JsonValue

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.shapes import JsonObject, Whole, at, checked
from fabriclens.formats.timestamps import iso_stamp
from fabriclens.model.ranges import fold
from fabriclens.model.records import Record

FROZEN_S = 60  # ranks are always an operation apart; only counts that stay so mean anything

_GROUP = re.compile(
    r"^ *(?P<group>\d+) +(?P<communicators>\d{1,9}) +\S+ +(?P<ranks_per_node>\S+) +(?P<size>\d{1,7}) +\d+ +"
    r"(?P<status>[A-Z,]+) +(?P<errors>[A-Z,]+) *$",
    re.MULTILINE,
)
_TOTALS = re.compile(
    r"\(total\) *\n *(?P<nodes>\d{1,7}) +\S+ +\S+ +(?P<processes>\d{1,7}) +(?P<gpus>\d{1,7})"
)
_PROBLEM = re.compile(r"^#(\d+)-\d+ \((\w+)\) ([A-Z]+) *\n((?: .*\n?)*)", re.MULTILINE)
_RANK = re.compile(r"Rank (\d{1,7})\b.* -- GPU (\d{1,4}) managed by process (\d{1,9}) on node (\S+)")


@dataclass
class Report:
    time: float
    details: dict[str, Any]
    unresponsive: dict[int, str] = field(default_factory=dict)
    """By rank in the job: where it is."""
    launched: dict[tuple[str, str], dict[int, int]] = field(default_factory=dict)
    """By communicator and operation, then by rank in the job."""
    pids: set[int] = field(default_factory=set)


class _Rank(JsonObject):
    rank: Whole
    host: str
    pid: Whole
    nvml_dev: Whole
    collective_counts: dict[str, Whole] = Field(default_factory=dict)
    unresponsive: Annotated[bool, at("status.unresponsive")] = False
    considered_dead: Annotated[bool, at("status.considered_dead")] = False

    @property
    def place(self) -> tuple[str, int, int]:
        return self.host, self.pid, self.nvml_dev


class _Communicator(JsonObject):
    hash: str
    size: Whole
    ranks: tuple[_Rank, ...]
    missing_ranks: tuple[_Rank, ...] = ()
    raw_missing_ranks: Annotated[JsonValue, at("missing_ranks")] = Field(default_factory=list)


class _Status(JsonObject):
    nccl_version: str
    timestamp: str = ""
    communicators: list[_Communicator]


def is_ras_text(head: str) -> bool:
    return bool(re.search(r"^Job summary\s+=+\s", head, re.MULTILINE)) and "CCL version" in head


def is_ras_json(document: object) -> bool:
    return isinstance(document, dict) and "communicators" in document and "nccl_version" in document


def _where(host: object, pid: object, gpu: object) -> str:
    return f"process {pid} on {host}, GPU {gpu}"


def parse_text(text: str, origin: Origin) -> Report:
    version, totals = re.search(r"([NR]CCL) version (\S+)", text), _TOTALS.search(text)
    groups: dict[str, dict[str, Any]] = {
        row["group"]: {name: int(row[name]) for name in ("communicators", "size")}
        | {name: row[name] for name in ("ranks_per_node", "status", "errors")}
        for row in _GROUP.finditer(text)
    }
    report = Report(origin.time, {"library": version and f"{version[1]} {version[2]}"})
    report.details |= {name: int(count) for name, count in totals.groupdict().items()} if totals else {}
    report.details |= {"groups": list(groups.values()), "problems": []}
    largest = max((group["size"] for group in groups.values()), default=0)
    for group, communicator, label, lines in _PROBLEM.findall(text):
        ranks = {int(rank): _where(host, pid, gpu) for rank, gpu, pid, host in _RANK.findall(lines)}
        report.details["problems"].append(
            {"communicator": communicator, "problem": label, "ranks": {str(r): at for r, at in ranks.items()}}
        )
        # A smaller communicator numbers its ranks anew.
        if label in ("INCOMPLETE", "DEAD") and group in groups and groups[group]["size"] == largest:
            report.unresponsive |= ranks
    return report


def parse_json(document: object, origin: Origin) -> Report:
    status = checked(_Status, document, "a report of NCCL's RAS")
    summaries = [
        {"communicator": c.hash, "size": c.size, "answered": len(c.ranks), "missing": c.raw_missing_ranks}
        for c in status.communicators
    ]
    report = Report(
        iso_stamp(status.timestamp, origin.zone) or origin.time,
        {"library": f"NCCL {status.nccl_version}", "communicators": summaries},
    )
    if not status.communicators:
        return report
    world = max(status.communicators, key=lambda c: c.size)
    numbers = {rank.place: rank.rank for rank in (*world.ranks, *world.missing_ranks)}
    report.pids = {rank.pid for c in status.communicators for rank in c.ranks}
    for rank in world.missing_ranks:
        if rank.unresponsive or rank.considered_dead:
            dead = "; it is considered dead" if rank.considered_dead else ""
            report.unresponsive[rank.rank] = _where(*rank.place) + dead
    for communicator in status.communicators:
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for rank in (rank for rank in communicator.ranks if rank.place in numbers):
            for op, count in rank.collective_counts.items():
                counts[op][numbers[rank.place]] = count
        report.launched |= {(communicator.hash, op): by_rank for op, by_rank in counts.items()}
    return report


class History:
    """The reports of one job, in order."""

    def __init__(self) -> None:
        self._unchanged: Report | None = None

    def add(self, report: Report, origin: Origin) -> Parsed:
        if not self._unchanged or self._unchanged.launched != report.launched:
            self._unchanged = report
        states: list[Record] = [
            {"rank": rank, "state": "unresponsive", "text": where}
            for rank, where in report.unresponsive.items()
        ]
        if (frozen_s := report.time - self._unchanged.time) >= FROZEN_S:
            states += _waits(report, frozen_s)
        label: Record = {"ts": report.time, **origin.in_step, "source": "ras"}
        return Parsed("nccl-ras", {"rank_states": [label | state for state in states]}, report.details)


def _waits(report: Report, frozen_s: float) -> Iterator[Record]:
    for (communicator, op), counts in report.launched.items():
        least, members = min(counts.values()), fold(counts)
        for rank in (rank for rank, count in counts.items() if count > least):
            yield {
                "rank": rank,
                "state": "waiting",
                "communicator": f"{communicator} {op}",
                "op": op,
                "sequence": least + 1,
                "members": members,
                "waited_s": frozen_s,
            }
