"""The reports of NCCL's RAS subsystem, as text or JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.stamps import iso_stamp
from fabriclens.model.ranges import fold
from fabriclens.model.records import Record

# Ranks are always an operation apart; only counts that stay so mean anything.
FROZEN_S = 60

_GROUP = re.compile(r"^ *(\d+) +(\d+) +(\S+) +(\S+) +(\d{1,7}) +(\d+) +([A-Z,]+) +([A-Z,]+) *$", re.MULTILINE)
_TOTALS = re.compile(r"\(total\) *\n *(\d{1,7}) +\S+ +\S+ +(\d{1,7}) +(\d{1,7})")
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


def is_ras_text(head: str) -> bool:
    return bool(re.search(r"^Job summary\s+=+\s", head, re.MULTILINE)) and "CCL version" in head


def is_ras_json(document: object) -> bool:
    return isinstance(document, dict) and "communicators" in document and "nccl_version" in document


def _where(host: object, pid: object, gpu: object) -> str:
    return f"process {pid} on {host}, GPU {gpu}"


def parse_text(text: str, origin: Origin) -> Report:
    version, totals = re.search(r"([NR]CCL) version (\S+)", text), _TOTALS.search(text)
    groups = {row[0]: row for row in _GROUP.findall(text)}
    report = Report(
        origin.time,
        {
            "library": version and f"{version[1]} {version[2]}",
            **dict(
                zip(("nodes", "processes", "gpus"), map(int, totals.groups() if totals else ()), strict=False)
            ),
            "groups": [
                {
                    "communicators": int(row[1]),
                    "size": int(row[4]),
                    "ranks_per_node": row[3],
                    "status": row[6],
                    "errors": row[7],
                }
                for row in groups.values()
            ],
            "problems": [],
        },
    )
    largest = max((int(row[4]) for row in groups.values()), default=0)
    for group, communicator, label, lines in _PROBLEM.findall(text):
        ranks = {int(rank): _where(host, pid, gpu) for rank, gpu, pid, host in _RANK.findall(lines)}
        report.details["problems"].append(
            {"communicator": communicator, "problem": label, "ranks": {str(r): at for r, at in ranks.items()}}
        )
        # A smaller communicator numbers its ranks anew.
        if label in ("INCOMPLETE", "DEAD") and group in groups and int(groups[group][4]) == largest:
            report.unresponsive |= ranks
    return report


def parse_json(document: dict[str, Any], origin: Origin) -> Report:
    communicators = document["communicators"]
    summaries = [
        {
            "communicator": c["hash"],
            "size": c["size"],
            "answered": len(c["ranks"]),
            "missing": c.get("missing_ranks", []),
        }
        for c in communicators
    ]
    report = Report(
        iso_stamp(str(document.get("timestamp")), origin.zone) or origin.time,
        {"library": f"NCCL {document['nccl_version']}", "communicators": summaries},
    )

    def place(rank: dict[str, Any]) -> tuple[object, object, object]:
        return rank["host"], rank["pid"], rank["nvml_dev"]

    world: dict[str, Any] = max(communicators, key=lambda c: c["size"], default={"ranks": []})
    numbers = {place(rank): int(rank["rank"]) for rank in (*world["ranks"], *world.get("missing_ranks", ()))}
    report.pids = {int(rank["pid"]) for c in communicators for rank in c["ranks"]}
    for rank in world.get("missing_ranks", ()):
        if rank["status"].get("unresponsive") or rank["status"].get("considered_dead"):
            dead = "; it is considered dead" if rank["status"].get("considered_dead") else ""
            report.unresponsive[int(rank["rank"])] = _where(*place(rank)) + dead
    for communicator in communicators:
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for rank in (rank for rank in communicator["ranks"] if place(rank) in numbers):
            for op, count in rank.get("collective_counts", {}).items():
                counts[op][numbers[place(rank)]] = int(count)
        report.launched |= {(communicator["hash"], op): by_rank for op, by_rank in counts.items()}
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
