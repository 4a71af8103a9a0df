"""What sources answer, before it is parsed. Only `doctor --bundle` listens.

Programs, small files and HTTP replies are passed on where they are fetched. A collector that gets its bytes
in another way calls `keep` itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

FILES, PROGRAMS = "files", "programs"


class RawOutput(NamedTuple):
    folder: str
    name: str
    content: str | bytes
    asked: str
    """The command or the address."""
    is_piece: bool
    """Of a stream. Otherwise only the first answer to a question is kept."""


_listeners: list[Callable[[RawOutput], None]] = []


def keep(
    folder: str,
    name: str,
    content: str | bytes | Callable[[], str | bytes],
    asked: str = "",
    *,
    is_piece: bool = False,
) -> None:
    """Give a function where making the content takes work."""
    for listener in _listeners:
        listener(RawOutput(folder, name, content() if callable(content) else content, asked, is_piece))


@contextmanager
def listening(listener: Callable[[RawOutput], None]) -> Iterator[None]:
    """To all threads."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
