import itertools
import json
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fabriclens.cli.common.options import (
    AsJson,
    CapturePort,
    CaptureSpeed,
    ConfigFile,
    Data,
    Host,
    LogsJob,
    LogsStep,
    Patterns,
    Server,
    Zone,
)

if TYPE_CHECKING:
    from fabriclens.model.backend import Backend
    from fabriclens.recordings.batches import Batch


def import_(
    recordings: Annotated[
        list[Path],
        Argument(help="Folders of KIND.csv, KIND.jsonl or KIND.parquet files, or what `inspect` reads."),
    ],
    job: LogsJob = None,
    step: LogsStep = None,
    host: Host = None,
    port: CapturePort = None,
    gbps: CaptureSpeed = None,
    timezone: Zone = None,
    pattern: Patterns = None,
    cluster: Annotated[
        str | None, Option(help="The cluster of whatever names none. Default, for logs: the config's.")
    ] = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Store recordings and logs. Nothing is written if a file is malformed, and a repeat changes nothing."""
    from fabriclens.cli.common.file_hints import make_hints
    from fabriclens.cli.common.output import note
    from fabriclens.cli.common.progress import progress
    from fabriclens.cli.common.queries import open_client, server_address
    from fabriclens.config import load_config
    from fabriclens.model import units
    from fabriclens.recordings.history_file import read_history
    from fabriclens.recordings.reading import checked_recording
    from fabriclens.service.files.assign_to_job import batches_for
    from fabriclens.service.files.read import gather
    from fabriclens.service.files.upload import upload
    from fabriclens.store.future_samples import future_rows

    address, hints = (
        server_address(data, server, config),
        make_hints(job, step, host, timezone, pattern, config, port, gbps),
    )
    with progress("Reading"):
        gathered = gather(recordings, hints, strict=True)
    filing = (
        gathered,
        lambda end: gather(recordings, hints, latest=end, strict=True),
        cluster or load_config(config).cluster,
    )
    with ExitStack() as stack:
        with progress("Checking"):
            recording = stack.enter_context(checked_recording(gathered.recordings, cluster))
            deque(read_history(gathered.recordings), maxlen=0)
        advance = stack.enter_context(progress("Storing", recording.rows.total() or None))

        early: Counter[str] = Counter()

        def counted(logs: "list[Batch]") -> Iterator["Batch"]:
            for batch in itertools.chain(recording.batches(), logs):
                rows = future_rows(batch)
                early[batch.kind.name] += len(rows)
                yield batch.without(rows)
                advance(batch.table.num_rows)

        @contextmanager
        def history_restored(backend: "Backend") -> Iterator[None]:
            # First, so that silences hold and episodes keep their ids when the records come.
            for part in read_history(gathered.recordings):
                backend.restore(part)
            yield
            # Episodes of rolled-up days can stand only once their rollups are there.
            for part in read_history(gathered.recordings):
                if any(quarter.final for quarter in part.quarter_hours):
                    backend.restore(part)

        if data:
            from fabriclens.service.backend import LocalBackend

            with closing(LocalBackend.open(data, create=True)) as backend, history_restored(backend):
                logs = batches_for(backend, *filing)
                backend.store_all(counted(logs))
        else:
            with closing(open_client(address, config)) as client, history_restored(client):
                logs = batches_for(client, *filing)
                recording.skipped += upload(client, counted(logs))
    recording.rows.update({batch.kind.name: batch.table.num_rows for batch in logs})
    recording.rows.subtract(early)
    if early.total():
        recording.skipped.append(f"{units.count(early.total(), 'sample')} dated in the future")
    if torn := sum(part.parsed.skipped for part in gathered.parts):
        recording.skipped.append(f"{torn:,} torn or odd lines")
    if as_json:
        print(
            json.dumps(
                {"imported": dict(recording.rows), "skipped": recording.skipped, "notes": gathered.notes},
                indent=2,
            )
        )
        return
    for text in (*(f"skipped {skipped}" for skipped in recording.skipped), *gathered.notes):
        note(text)
    kinds = ", ".join(f"{rows:,} {kind}" for kind, rows in recording.rows.items())
    print(f"Imported {recording.rows.total():,} records" + (f": {kinds}" if kinds else ""))
