"""Where and when a job ran, by its own files."""

import re
from dataclasses import dataclass

from fabriclens.correlator.timegrid import Span
from fabriclens.formats.parsed import UNKNOWN_HOST, Part
from fabriclens.model.names import host_in_name, short_name
from fabriclens.model.records import Record
from fabriclens.service.files.read import JobFiles

# People look at a node once they have noticed the trouble. Much later, it has run other jobs.
WITHIN_REACH_S = 3 * 3600


@dataclass(frozen=True)
class Job:
    placements: list[Record]
    gpus: int
    """As many as the scheduler gave it, or 0 if that is not known."""
    span: Span | None
    """Of its timed lines, or else as the scheduler lists it."""
    dated: bool

    @classmethod
    def of(cls, gathered: JobFiles) -> "Job":
        own = {
            kind: [row for row in rows if row.get("job") == gathered.job]
            for kind, rows in gathered.records.items()
        }
        timed = [row for rows in own.values() for row in rows if row.get("ts")]
        ends = [float(row["ts"] or 0) for row in timed]
        starts = [end - float(row.get("duration_s") or 0) for row, end in zip(timed, ends, strict=True)]
        listed = next(iter(own.get("jobs", ())), {})
        if listed and not timed:
            starts = [float(listed["start"] or 0)]
            ends = [float(listed.get("end") or max(gathered.written, *starts))]
        logs = (part.parsed for part in gathered.parts if part.parsed.records.get("iterations"))
        return cls(
            own.get("placements", []),
            int(listed.get("gpus") or 0),
            (min(starts), max(ends)) if ends else None,
            bool(ends) and all(log.is_dated for log in logs),
        )

    @property
    def hosts(self) -> list[str]:
        return sorted({str(row["host"]) for row in self.placements})

    def host_of(self, part: Part, given: str) -> str | None:
        """As the file or its folder is named, as the user says, or else the job's only host."""
        file, hosts = part.files[0], self.hosts
        if named := host_in_name(file, hosts):
            return named
        if given != UNKNOWN_HOST:
            return next((host for host in hosts if short_name(host) == short_name(given)), given)
        # gpu-b07-smi.xml is not of gpu-a01. But gpu0.xml may be of gpu001.
        for host in filter(re.compile(r"\d").search, map(short_name, hosts)):
            shape = re.sub(r"\d", r"\\d", re.escape(host))
            if other := _token(
                re.sub(r"(?<=-)[a-z](?=\\d)", "[a-z]", shape), f"{file.parent.name}/{file.name}"
            ):
                return other
        return hosts[0] if len(hosts) == 1 else None

    def distance_s(self, first: float, last: float) -> float:
        """Above zero after the job, below before it."""
        return max(0, first - self.span[1]) + min(0, last - self.span[0]) if self.span else 0


def _token(pattern: str, name: str) -> str | None:
    found = re.search(rf"(?<![a-z0-9]){pattern}(?![a-z0-9])", name, re.IGNORECASE)
    return found[0] if found else None
