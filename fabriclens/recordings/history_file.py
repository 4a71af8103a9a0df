"""The episodes, incidents, silences and marks of a recording: one part of them to a line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from fabriclens.formats.opening import open_bytes
from fabriclens.model.answers.history import HISTORY_FILE, History
from fabriclens.model.errors import BadInputError, describe_problems


def history_text(parts: Iterable[History]) -> Iterator[str]:
    return (f"{part.model_dump_json()}\n" for part in parts)


def read_history(recordings: Iterable[Path]) -> Iterator[History]:
    for file in filter(Path.is_file, (recording / HISTORY_FILE for recording in recordings)):
        try:
            with open_bytes(file) as lines:
                yield from map(History.model_validate_json, lines)
        except ValidationError as error:
            raise BadInputError(f"{file}: {describe_problems(error.errors()[:1])[:200]}") from None
