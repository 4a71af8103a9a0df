"""Read what a user points at: recordings, logs, dumps and other programs' reports, or folders of them."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from fabriclens.config.fabric import TopologyConfig
from fabriclens.formats.files import FileReader, Part, UnknownFormatError
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin
from fabriclens.formats.rdma.sysfs import is_tree
from fabriclens.model import units
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Records
from fabriclens.recordings.reading import is_recording

_JOB_IN_NAME = re.compile(r"(?:slurm|nccl-inspector)-(\d+(?:_\d+)?)")


@dataclass(frozen=True)
class Hints:
    """What the files may not say of themselves."""

    job: str | None = None
    step: str | None = None
    host: str | None = None
    zone: tzinfo | None = None
    patterns: Sequence[str] = ()
    port: str | None = None
    gbps: float | None = None
    topology: TopologyConfig = field(default_factory=TopologyConfig)


@dataclass
class Gathered:
    job: str
    """The one that the logs and dumps are filed under."""
    step: str
    written: float = 0
    """When the files last changed."""
    recordings: list[Path] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rejected: int = 0
    """Rows that were read, but are no valid records."""

    @property
    def records(self) -> Records:
        records: Records = defaultdict(list)
        covered: list[tuple[float, float]] = []
        for part in sorted(self.parts, key=lambda part: -len(part.parsed.records.get("iterations", ()))):
            for kind, rows in part.parsed.records.items():
                if kind == "iterations" and rows:
                    # Logs of the same time are several ranks' accounts of it; of other times, rotated files.
                    span = (float(rows[0]["ts"] or 0), float(rows[-1]["ts"] or 0))
                    if any(span[0] <= end and start <= span[1] for start, end in covered):
                        continue
                    covered.append(span)
                records[kind] += [
                    {"source": part.parsed.format} | {k: v for k, v in row.items() if v is not None}
                    for row in rows
                ]
        return {kind: rows for kind, rows in records.items() if rows}


def job_name(paths: Sequence[Path]) -> str:
    """Slurm's id if a path holds it; else the name of the file, or of the files' folder."""
    if len(ids := {found[1] for path in paths if (found := _JOB_IN_NAME.search(path.name))}) == 1:
        return ids.pop()
    if len(paths) == 1 and paths[0].is_file():
        return paths[0].stem.strip() or "logs"
    return Path(os.path.commonpath([path.resolve() for path in paths])).name.strip() or "logs"


def gather(
    paths: Sequence[Path], hints: Hints, *, latest: float | None = None, strict: bool = False
) -> Gathered:
    """In a folder, a file of another format is passed over, and unless `strict` a damaged one too."""
    gathered = Gathered(hints.job or job_name(paths), hints.step or "0")
    origin = Origin(
        latest or time.time(),
        gathered.job,
        gathered.step,
        hints.host or UNKNOWN_HOST,
        hints.zone,
        port=hints.port,
        gbps=hints.gbps,
    )
    reader, passed_over = FileReader(origin, hints.patterns), []
    for path in dict.fromkeys(paths):
        if not path.exists():
            raise BadInputError(f"{path}: no such file or folder")
        if is_recording(path):
            gathered.recordings.append(path)
        elif not path.is_dir() or is_tree(path):
            reader.add(path)
        else:
            for file in _files_in(path):
                try:
                    reader.add(file)
                except UnknownFormatError:
                    passed_over.append(file.name)
                except BadInputError as error:
                    if strict:
                        raise
                    gathered.notes.append(f"Passed over {error}.")
    gathered.parts, gathered.written = reader.parts(), reader.last_change
    for part in gathered.parts:
        records = hints.topology.applied(part.parsed.records)
        if records.get("links"):
            records["port_labels"] = hints.topology.label_records()
    if not gathered.parts and not gathered.recordings:
        reason = f" {gathered.notes[0]}" if gathered.notes else ""
        raise BadInputError(
            f"{paths[0]}: no records here, and no file of a format that fabriclens reads.{reason}"
        )
    if passed_over:
        gathered.notes.append(f"Passed over as of no known format: {units.listing(passed_over)}.")
    gathered.notes += dict.fromkeys(note for part in gathered.parts for note in part.parsed.notes)
    return gathered


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file())
