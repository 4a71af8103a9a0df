import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument

from fabriclens.cli.options import AsJson, ConfigFile, Data, Server


def import_(
    recordings: Annotated[
        list[Path], Argument(help="Folders of KIND.csv, KIND.jsonl or KIND.parquet files.")
    ],
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Store recordings. Nothing is written unless every row is good, and a repeat changes nothing."""
    from fabriclens.cli.asking import server_address
    from fabriclens.cli.output import note
    from fabriclens.client import Client
    from fabriclens.recordings.reading import checked_recording
    from fabriclens.service.upload import upload

    address = server_address(data, server, config)
    with checked_recording(recordings) as recording:
        if data:
            from fabriclens.service.lens import Lens

            with closing(Lens.open(data, create=True)) as lens:
                lens.store_all(recording.batches())
        else:
            with closing(Client(address or "")) as client:
                recording.skipped += upload(client, recording.batches())
    if as_json:
        print(json.dumps({"imported": dict(recording.rows), "skipped": recording.skipped}, indent=2))
        return
    for skipped in recording.skipped:
        note(f"skipped {skipped}")
    kinds = ", ".join(f"{rows:,} {kind}" for kind, rows in recording.rows.items())
    print(f"Imported {recording.rows.total():,} records" + (f": {kinds}" if kinds else ""))
