import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.file_options import FileOptions
from fabriclens.cli.common.options import AsJson
from fabriclens.cli.common.output import note, print_json
from fabriclens.cli.common.progress import progress
from fabriclens.cli.common.source import Source

if TYPE_CHECKING:
    from fabriclens.recordings.batches import Batch


@dataclass(frozen=True)
class Target(Source):
    cluster: Annotated[
        str | None, Option(help="The cluster of whatever names none. Default, for logs: the config's.")
    ] = None


@command("import")
def import_(
    recordings: Annotated[
        list[Path],
        Argument(help="Folders of KIND.csv, KIND.jsonl or KIND.parquet files, or what `inspect` reads."),
    ],
    file_options: FileOptions,
    target: Target,
    as_json: AsJson = False,
) -> None:
    """Store recordings and logs. Nothing is written if a file is malformed, and a repeat changes nothing."""
    from fabriclens.client import Client
    from fabriclens.config import load_config
    from fabriclens.model import units
    from fabriclens.recordings.history_file import read_history
    from fabriclens.recordings.reading import checked_recording
    from fabriclens.service.files.assign_to_job import batches_for
    from fabriclens.service.files.read import gather
    from fabriclens.service.files.upload import upload
    from fabriclens.store.future_samples import future_rows

    target.check()
    hints, cluster = file_options.hints(target.config), target.cluster or load_config(target.config).cluster
    with progress("Reading"):
        gathered = gather(recordings, hints, strict=True)
    with ExitStack() as stack:
        with progress("Checking"):
            recording = stack.enter_context(checked_recording(gathered.recordings, target.cluster))
            history = list(read_history(gathered.recordings))
        advance = stack.enter_context(progress("Storing", recording.rows.total() or None))
        backend = stack.enter_context(target.connect(create=True))
        early: Counter[str] = Counter()

        def counted(logs: "list[Batch]") -> Iterator["Batch"]:
            for batch in itertools.chain(recording.batches(), logs):
                rows = future_rows(batch)
                early[batch.kind.name] += len(rows)
                yield batch.without(rows)
                advance(batch.table.num_rows)

        # First, so that silences hold and episodes keep their ids when the records come.
        for part in history:
            backend.restore(part)
        logs = batches_for(backend, gathered, partial(gather, recordings, hints, strict=True), cluster)
        if isinstance(backend, Client):
            recording.skipped += upload(backend, counted(logs))
        else:
            backend.store_all(counted(logs))
        # Episodes of rolled-up days can stand only once their rollups are there.
        for part in history:
            if any(quarter.final for quarter in part.quarter_hours):
                backend.restore(part)
    recording.rows.update({batch.kind.name: batch.table.num_rows for batch in logs})
    recording.rows.subtract(early)
    if early.total():
        recording.skipped.append(f"{units.count(early.total(), 'sample')} dated in the future")
    if torn := sum(part.parsed.skipped for part in gathered.parts):
        recording.skipped.append(f"{torn:,} torn or odd lines")
    if as_json:
        print_json({"imported": dict(recording.rows), "skipped": recording.skipped, "notes": gathered.notes})
        return
    note(*(f"skipped {skipped}" for skipped in recording.skipped), *gathered.notes)
    kinds = ", ".join(f"{rows:,} {kind}" for kind, rows in recording.rows.items())
    print(f"Imported {recording.rows.total():,} records" + (f": {kinds}" if kinds else ""))
