"""What a collector remembers across restarts."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import orjson

from fabriclens.recordings.private import private_file

log = logging.getLogger(__name__)

T = TypeVar("T")


class SavedState:
    """Without a file, or once that cannot be written, nothing is saved."""

    def __init__(self, file: Path | None) -> None:
        self._file, self._content = file, b""

    def load(self, parse: Callable[[bytes], T], consequence: str) -> T | None:
        try:
            return parse(self._file.read_bytes()) if self._file and self._file.exists() else None
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s cannot be read (%s); %s", self._file, str(error).partition("\n")[0], consequence)
            return None

    def save(self, state: object) -> None:
        if not self._file or (content := orjson.dumps(state)) == self._content:
            return
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with private_file(draft := self._file.with_suffix(".new")) as opened:
                opened.write(content)
            draft.replace(self._file)
            self._content = content
        except OSError as error:
            log.warning("%s cannot be written (%s); set `state` in the config", self._file, error.strerror)
            self._file = None
