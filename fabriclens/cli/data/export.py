from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, At, From, To
from fabriclens.cli.common.output import note, print_json
from fabriclens.cli.common.progress import progress
from fabriclens.cli.common.source import Source
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, NotFoundError


@command()
def export(
    out: Annotated[Path, Argument(help="The folder to write; it must hold no recording yet.")],
    job: Annotated[str | None, Option(help="Only what is needed to judge this job.")] = None,
    start: From = None,
    end: To = None,
    at: At = None,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Write stored records as a recording, for a support ticket or a move."""
    from fabriclens.model.questions.queries import ExportQuery, WindowQuery
    from fabriclens.model.records import KINDS
    from fabriclens.recordings.history_file import history_text
    from fabriclens.recordings.writing import write_recording

    query = source.query(ExportQuery, job=job, start=start, end=end, at=at)
    with source.connect() as backend, progress("Exporting", len(KINDS)) as advance:

        def csv_of(kind: str) -> Iterator[str]:
            yield from backend.export(kind, query)
            advance(1)

        def history() -> Iterator[str]:
            try:
                yield from history_text(backend.history(WindowQuery.model_validate(query.model_dump())))
            except (BadInputError, NotFoundError) as error:
                # From the server that a site is moving away from, the records are still worth having.
                note(f"This server gives no episodes, incidents or silences: {error}")

        files = write_recording(out, csv_of, () if job else history())
    if as_json:
        print_json({"folder": str(out), "files": files})
    else:
        print(units.printable(f"Wrote {units.count(len(files), 'file')} to {out}: {', '.join(files)}"))
