"""What is read from files, for a person to look at."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fabriclens.model.records import Records
from fabriclens.recordings.reading import checked_recording
from fabriclens.service.files.archives import gather_unpacked
from fabriclens.service.files.assign_to_job import file_records
from fabriclens.service.files.read import FileHints


def inspect_files(paths: Sequence[Path], hints: FileHints) -> dict[str, Any]:
    """`records` holds just what an import into an empty store would write."""
    gathered = gather_unpacked(paths, hints)
    parts: list[dict[str, Any]] = [
        {"files": list(map(str, part.files)), "format": part.parsed.format}
        | {"skipped": part.parsed.skipped, "details": part.parsed.details}
        for part in gathered.parts
    ]
    parts += [
        {"files": [str(path)], "format": "recording", "skipped": 0, "details": {}}
        for path in gathered.recordings
    ]
    records: Records = defaultdict(list)
    with checked_recording(gathered.recordings) as recording:
        for batch in (*recording.batches(), *file_records(gathered, lambda _: ())):
            records[batch.kind.name] += batch.records()
    return {
        "format": "+".join(sorted({part["format"] for part in parts})),
        "records": dict(records),
        "skipped": sum(part["skipped"] for part in parts) + gathered.rejected,
        "parts": parts,
        "notes": [*gathered.notes, *recording.skipped],
    }
