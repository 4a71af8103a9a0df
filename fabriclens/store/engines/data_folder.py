"""The data folder, which no other account may read."""

from contextlib import suppress
from pathlib import Path

from fabriclens.model.errors import BadInputError
from fabriclens.recordings.private import keep_private, private_folder

FILES, ALERTS = "clickhouse", "alerts.sqlite"
_OWN = {FILES, ALERTS, f"{ALERTS}-journal", "lock", "signing.key", "spent.json", "lost+found"}


def prepare_data_folder(folder: Path, *, embedded: bool) -> None:
    """A folder that also holds other things, such as /tmp, keeps its mode; our files in it are private."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if all(entry.name in _OWN for entry in folder.iterdir()):
            # A mounted volume may belong to root.
            with suppress(PermissionError):
                keep_private(folder)
        if embedded or (folder / FILES).is_dir():
            private_folder(folder / FILES)
        if not (folder / ALERTS).exists():
            # SQLite would make it, and its journal, readable by all.
            (folder / ALERTS).touch(0o600)
        keep_private(folder / ALERTS)
    except OSError as error:
        raise BadInputError(f"{folder} cannot be used as a data folder: {error.strerror}") from None
