"""A notification of any encoding, as paths to single leaves."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from fabriclens.formats.shapes import load_json
from fabriclens.model.errors import BadInputError

# JSON does not say which of a list entry's fields is its key.
_KEYS = ("name", "interface-id", "queue-name", "id", "index", "priority", "lane_number", "cmapName")
_SECOND_KEYS = ("queue-type", "statType")
_ELEMENT = re.compile(r"([^/\[]*)((?:\[[^\]]*\])*)(?:/|$)")

Element = tuple[str, tuple[tuple[str, str], ...]]
"""A name without its module, and its keys."""
Path = tuple[Element, ...]


class Notification(NamedTuple):
    ts: float
    leaves: list[tuple[Path, Any]]
    deletes: list[Path]
    source: str = ""


@lru_cache(maxsize=1 << 14)
def _bare(name: str) -> str:
    """A module's name is in lower case, unlike SONiC's tables and ports."""
    module, colon, rest = name.partition(":")
    return rest if colon and (module.islower() or module.startswith("Cisco")) and rest[:1].isalpha() else name


def parse_path(text: str) -> Path:
    """A key's value may hold slashes and colons."""
    return tuple(
        (_bare(name), tuple(re.findall(r"\[([^=\]]*)=([^\]]*)\]", keys)))
        for name, keys in _ELEMENT.findall(re.sub(r"^[\w-]+:/", "", text))
        if name or keys
    )


def _keys(entry: dict[str, Any], position: int) -> tuple[tuple[str, str], ...]:
    """OpenConfig repeats an entry's key in its state, and some switches send only that."""
    state = entry.get("state")
    for fields in (entry, state if isinstance(state, dict) else {}):
        if first := next((name for name in _KEYS if name in fields), None):
            return tuple((name, str(fields[name])) for name in (first, *_SECOND_KEYS) if name in fields)
    return (("", str(position)),)


def flatten(path: Path, value: object) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if isinstance(inner, str | int | float):
                yield (*path, (_bare(name), ())), inner
            else:
                yield from flatten((*path, (_bare(name), ())), inner)
    elif isinstance(value, list) and path:
        for position, entry in enumerate(value):
            if isinstance(entry, dict):
                yield from flatten((*path[:-1], (path[-1][0], path[-1][1] or _keys(entry, position))), entry)
    elif value is not None:
        yield path, value


def _path_of(message: Any) -> Path:
    return _decoded_path(message.SerializeToString(), message.FromString)


@lru_cache(maxsize=1 << 16)
def _decoded_path(encoded: bytes, decode: Callable[[bytes], Any]) -> Path:
    """The same paths come in every interval, and reading a message's fields is slow."""
    elements = decode(encoded).elem
    return tuple((_bare(element.name), tuple(sorted(element.key.items()))) for element in elements)


def _value_of(typed: Any) -> object:
    kind = typed.WhichOneof("value")
    value = getattr(typed, kind) if kind else None
    if kind in ("json_val", "json_ietf_val"):
        try:
            return load_json(value or b"")
        except BadInputError:
            return None
    if kind == "decimal_val":
        return typed.decimal_val.digits / 10 ** min(typed.decimal_val.precision, 18)
    if isinstance(value, bytes):
        # Junos sends its optics' readings so.
        return struct.unpack(">f", value)[0] if len(value) == 4 else None
    return value if isinstance(value, int | float | str) else None


def from_message(message: Any) -> Notification:
    """`message` is gNMI's Notification."""
    prefix = _path_of(message.prefix)
    leaves = [leaf for u in message.update for leaf in flatten(prefix + _path_of(u.path), _value_of(u.val))]
    deletes = [path for deleted in message.delete if (path := prefix + _path_of(deleted))]
    return Notification(message.timestamp / 1e9, leaves, deletes)
