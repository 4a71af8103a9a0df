import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fabriclens.cli.common.app import command
from fabriclens.cli.common.file_options import FileOptions
from fabriclens.cli.common.options import AsJson, ConfigFile
from fabriclens.cli.common.output import note
from fabriclens.model import units

ROWS_SHOWN, MAX_DETAIL = 3, 200


@command()
def inspect(
    files: Annotated[
        list[Path], Argument(help="Logs, dumps, reports of other programs, or folders of them.")
    ],
    file_options: FileOptions,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Recognise files by their content, and show what is read from them."""
    from fabriclens.service.files.inspect import inspect_files

    found = inspect_files(files, file_options.hints(config))
    if as_json:
        print(json.dumps(found, indent=2, default=str))
        return
    for part in found["parts"]:
        skipped = f", {part['skipped']:,} torn or odd lines skipped" if part["skipped"] else ""
        print(units.printable(f"{units.listing(part['files'], 2)}: {part['format']}{skipped}"))
        for name, value in part["details"].items():
            if value not in (None, [], {}):
                print(f"  {name}: {_brief(value)}")
    for kind, rows in found["records"].items():
        print(f"{kind}: {units.count(len(rows), 'record')}")
        for row in rows[:ROWS_SHOWN]:
            print(f"  {_brief(row)}")
    note(*found["notes"])


def _brief(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= MAX_DETAIL else f"{text[:MAX_DETAIL]}... (--json shows all)"
