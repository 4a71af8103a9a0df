"""One rank's dump of PyTorch's flight recorder: a pickle of plain data, or JSON."""

import io
import pickle
import re
from collections import defaultdict
from typing import Annotated, NoReturn

from pydantic import Field

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.shapes import JsonObject, Real, Whole, at, checked, fitting
from fabriclens.model.errors import BadInputError
from fabriclens.model.ranges import fold, unfold
from fabriclens.model.records import Record

_PEER = re.compile(r"(?:->|<-)(\d{1,7})")


class _Entry(JsonObject):
    time_created_ns: Whole
    sequence: Annotated[Whole, at("collective_seq_id", "seq_id")]
    group: Annotated[str, at("process_group.0", "pg_id")]
    description: Annotated[str | None, at("process_group.1")] = None
    pg_id: str = ""
    profiling_name: str = ""
    state: str = ""
    is_p2p: bool = False
    retired: bool = False
    duration_ms: Real = 0
    timeout_ms: Real = 0
    time_discovered_completed_ns: Whole = 0


class _Group(JsonObject):
    ranks: str | list[Whole]


class _GroupStatus(JsonObject):
    last_completed_collective: Whole | None = None


class _Dump(JsonObject):
    version: str
    entries: tuple[object, ...] = ()
    pg_config: dict[str, _Group] = Field(default_factory=dict)
    pg_status: dict[str, _GroupStatus] = Field(default_factory=dict)
    """Keyed by the process's own number for a group, which is not the group's name."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise BadInputError(
            f"the pickle refers to {module}.{name}; a flight recorder dump holds only plain data"
        )


def is_pickle(head: bytes) -> bool:
    return len(head) > 2 and head[0] == 0x80 and 2 <= head[1] <= 5


def load_pickle(content: bytes) -> object:
    try:
        return _PlainUnpickler(io.BytesIO(content)).load()
    except BadInputError:
        raise
    except Exception as error:
        # A damaged pickle can raise nearly anything.
        raise BadInputError(f"the pickle is damaged or cut short ({error or type(error).__name__})") from None


def is_dump(document: object) -> bool:
    keys = document.keys() if isinstance(document, dict) else ()
    return "version" in keys and ("entries" in keys or "pg_config" in keys)


def rank_in_name(name: str) -> int:
    """A dump does not name its own rank."""
    numbers = re.findall(r"rank\D?(\d{1,7})", name, re.IGNORECASE) or re.findall(r"\d{1,7}", name)
    if not numbers:
        raise BadInputError(
            "a flight recorder dump's rank is only in its file's name, and this name has no number"
        )
    return int(numbers[-1])


def read_dump(document: object, rank: int, origin: Origin) -> Parsed:
    dump = checked(_Dump, document, "a flight recorder's dump")
    entries, skipped = fitting(_Entry, dump.entries)
    parsed = Parsed("flight-recorder", skipped=skipped)
    groups = {name: _ranks(group.ranks) for name, group in dump.pg_config.items()}
    pending = [entry for entry in entries if _is_pending(entry, dump.pg_status)]
    label: Record = {**origin.in_step, "rank": rank, "source": "flight-recorder"}
    for entry in entries:
        if entry.duration_ms and entry.time_discovered_completed_ns and not entry.is_p2p:
            parsed.records["collectives"].append(
                {"ts": entry.time_discovered_completed_ns / 1e9, **label, "communicator": entry.group}
                | {"op": _op(entry), "sequence": entry.sequence, "duration_s": entry.duration_ms / 1000}
            )
    states = _counts(entries, pending)
    time = max((entry.time_created_ns / 1e9 for entry in entries), default=None)
    # Later operations are queued behind the oldest.
    if oldest := next((entry for entry in pending if not entry.is_p2p or _peer(entry) is not None), None):
        # Gloo lists its one group under no name.
        members = groups.get(oldest.group, groups.get("", []))
        text = oldest.description if oldest.description not in ("", "undefined") else None
        wait: Record = {"state": "waiting", "op": _op(oldest), "text": text}
        if oldest.retired and oldest.timeout_ms:
            # Retired and not completed: it timed out.
            began = oldest.time_created_ns / 1e9
            time = max(time or 0, began + oldest.timeout_ms / 1000)
            wait["waited_s"] = round(time - began, 3)
        if (peer := _peer(oldest)) is None:
            states[oldest.group] |= wait | {"sequence": oldest.sequence, "members": fold(members)}
        elif peer < len(members):
            pair = fold({rank, members[peer]})
            states[f"{oldest.group} between {pair}"] |= wait | {"members": pair}
    world = max(groups.values(), key=len, default=[])
    states[""] |= {"members": fold(world)}
    parsed.records["rank_states"] = [
        {"ts": time, **label, "communicator": name or None, "state": "outside"} | state
        for name, state in states.items()
    ]
    parsed.details = {
        "rank": rank,
        "ranks": len(world),
        "version": dump.version,
        "entries": len(entries),
        "pending": len(pending),
    }
    return parsed


def _ranks(listed: str | list[int]) -> list[int]:
    """In the group's own order. Newer dumps hold the list as text."""
    text = str(listed)
    return unfold(text) if "-" in text else [int(rank) for rank in re.findall(r"\d{1,7}", text)]


def _op(entry: _Entry) -> str:
    return entry.profiling_name.rpartition(":")[2].split(" ")[0].strip("_") or "collective"


def _peer(entry: _Entry) -> int | None:
    found = _PEER.search(entry.profiling_name)
    return int(found[1]) if found else None


def _is_pending(entry: _Entry, status: dict[str, _GroupStatus]) -> bool:
    """Gloo marks nothing as completed, and NCCL retires what timed out; the group's own count decides."""
    if entry.state == "completed":
        return False
    if not entry.retired:
        return True
    completed = status[entry.pg_id].last_completed_collective if entry.pg_id in status else None
    return not entry.is_p2p and completed is not None and entry.sequence > completed


def _counts(entries: list[_Entry], pending: list[_Entry]) -> dict[str, Record]:
    counts: dict[str, Record] = defaultdict(dict)
    for entry in entries:
        if not entry.is_p2p and _peer(entry) is None:
            counts[entry.group] = {"launched": entry.sequence, "completed": entry.sequence}
    for entry in reversed(pending):
        if not entry.is_p2p and _peer(entry) is None:
            counts[entry.group]["completed"] = max(0, entry.sequence - 1)
    return counts
