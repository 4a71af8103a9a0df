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
    r"\(total\) *\n *(?P<nodes>\d{1,7}) +(?:\S+ +\S+ +)?(?P<processes>\d{1,7}) +(?P<gpus>\d{1,7})"
)
# Its counts of each kind of operation are a paragraph of their own.
_PROBLEM = re.compile(r"^#(\d+)-\d+ \((\w+)\) ([A-Z]+) *\n((?: .*\n?|\n)*)", re.MULTILINE)
_RANK = re.compile(
    r"Rank (?P<rank>\d{1,7})\b.*? -- "
    r"(?:GPU (?P<gpu>\d{1,4})(?: \(NVML (?P<nvml>\d{1,4})\))? managed by process (?P<pid>\d{1,9}) "
    r"on node (?P<host>\S+))?"
)
# NCCL 2.24 counts all kinds together, and calls them "collective".
_COUNTS_OF = re.compile(r"have different (\w+) operation counts")
_LAUNCHED = re.compile(
    r"(?:(?P<ranks>\d{1,7}) ranks have|Rank \d+ has) "
    r"(?:launched up to operation (?P<count>\d{1,18})|not launched)"
)
_NO_WORLD = "No communicator in RAS's report holds all the processes, so their ranks in the job are unknown."


@dataclass
class Report:
    time: float
    details: dict[str, Any]
    unresponsive: dict[int, str] = field(default_factory=dict)
    """By rank in the job: where it is."""
    launched: dict[tuple[str, str], dict[int, int]] = field(default_factory=dict)
    """By communicator and operation, then by rank in the job."""
    pids: set[int] = field(default_factory=set)
    unranked_counts: list[int] = field(default_factory=list)
    """Those that cannot be given to ranks of the job. They still show that it moves."""
    notes: list[str] = field(default_factory=list)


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
    has_world = largest >= report.details.get("gpus", 0)
    report.notes += [_NO_WORLD] * bool(groups and not has_world)
    for group, communicator, label, lines in _PROBLEM.findall(text):
        ranks = {int(found["rank"]): _where_in_text(found) for found in _RANK.finditer(lines)}
        report.details["problems"].append(
            {"communicator": communicator, "problem": label, "ranks": {str(r): at for r, at in ranks.items()}}
        )
        report.unranked_counts += [int(found["count"] or 0) for found in _LAUNCHED.finditer(lines)]
        # A smaller communicator numbers its ranks anew.
        if not has_world or group not in groups or groups[group]["size"] != largest:
            continue
        if label in ("INCOMPLETE", "DEAD"):
            report.unresponsive |= ranks
        _, *paragraphs = _COUNTS_OF.split(lines)
        for op, paragraph in zip(paragraphs[::2], paragraphs[1::2], strict=True):
            if counts := _counts_in_text(paragraph, largest):
                report.launched[communicator, op] = counts
    return report


def _where_in_text(rank: re.Match[str]) -> str:
    return (
        _where(rank["host"], rank["pid"], rank["nvml"] or rank["gpu"]) if rank["pid"] else "process unknown"
    )


def _counts_in_text(paragraph: str, size: int) -> dict[int, int] | None:
    """By rank. Only the odd ones out are listed, so the rest is known only where it is one group."""
    counts: dict[int, int] = {}
    unlisted: dict[int, int] = {}
    count = None
    for line in paragraph.splitlines():
        if launched := _LAUNCHED.search(line):
            count = int(launched["count"] or 0)
            unlisted[count] = int(launched["ranks"] or 1)
        if count is not None and (rank := _RANK.search(line)):
            counts[int(rank["rank"])] = count
            unlisted.pop(count, None)
    if len(unlisted) > 1 or len(counts) + sum(unlisted.values()) != size:
        return None
    return {rank: count for count in unlisted for rank in range(size)} | counts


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
    if any(rank.place not in numbers for c in status.communicators for rank in c.ranks):
        report.notes.append(_NO_WORLD)
        return report
    for rank in world.missing_ranks:
        if rank.unresponsive or rank.considered_dead:
            dead = "; it is considered dead" if rank.considered_dead else ""
            report.unresponsive[rank.rank] = _where(*rank.place) + dead
    for communicator in status.communicators:
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for rank in communicator.ranks:
            for op, count in rank.collective_counts.items():
                counts[op][numbers[rank.place]] = count
        report.launched |= {(communicator.hash, op): by_rank for op, by_rank in counts.items()}
    return report


class History:
    """The reports of one job, in order."""

    def __init__(self) -> None:
        self._unchanged: Report | None = None

    def add(self, report: Report, origin: Origin) -> Parsed:
        last = self._unchanged
        if not last or (last.launched, last.unranked_counts) != (report.launched, report.unranked_counts):
            self._unchanged = last = report
        states: list[Record] = [
            {"rank": rank, "state": "unresponsive", "text": where}
            for rank, where in report.unresponsive.items()
        ]
        if (frozen_s := report.time - last.time) >= FROZEN_S:
            states += _waits(report, frozen_s)
        label: Record = {"ts": report.time, **origin.in_step, "source": "ras"}
        records = {"rank_states": [label | state for state in states]}
        return Parsed("nccl-ras", records, report.details, notes=report.notes)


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
