"""One rank's dump of PyTorch's flight recorder: a pickle of plain data, or JSON."""

import io
import pickle
import re
from collections import defaultdict
from typing import Any, NoReturn

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.errors import BadInputError
from fabriclens.model.ranges import fold, unfold
from fabriclens.model.records import Record

Entry = dict[str, Any]
_PEER = re.compile(r"(?:->|<-)(\d{1,7})")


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
    return (
        isinstance(document, dict)
        and "version" in document
        and bool({"entries", "pg_config"} & document.keys())
    )


def rank_in_name(name: str) -> int:
    """A dump does not name its own rank."""
    numbers = re.findall(r"rank\D?(\d{1,7})", name, re.IGNORECASE) or re.findall(r"\d{1,7}", name)
    if not numbers:
        raise BadInputError(
            "a flight recorder dump's rank is only in its file's name, and this name has no number"
        )
    return int(numbers[-1])


def read_dump(dump: dict[str, Any], rank: int, origin: Origin) -> Parsed:
    listed = dump.get("entries") or []
    entries = [entry for entry in listed if _is_whole(entry)]
    parsed = Parsed("flight-recorder", skipped=len(listed) - len(entries))
    groups = {name: _ranks(group["ranks"]) for name, group in (dump.get("pg_config") or {}).items()}
    # Keyed by the process's own number for a group, which is not the group's name.
    status = {str(number): own for number, own in (dump.get("pg_status") or {}).items()}
    pending = [entry for entry in entries if _is_pending(entry, status)]
    label: Record = {**origin.in_step, "rank": rank, "source": "flight-recorder"}
    for entry in entries:
        if entry.get("duration_ms") and entry.get("time_discovered_completed_ns") and not entry.get("is_p2p"):
            parsed.records["collectives"].append(
                {"ts": entry["time_discovered_completed_ns"] / 1e9, **label, "communicator": _group(entry)}
                | {"op": _op(entry), "sequence": _sequence(entry), "duration_s": entry["duration_ms"] / 1000}
            )
    states = _counts(entries, pending)
    time = max((entry["time_created_ns"] / 1e9 for entry in entries), default=None)
    # Later operations are queued behind the oldest.
    if oldest := next(
        (entry for entry in pending if not entry.get("is_p2p") or _peer(entry) is not None), None
    ):
        # Gloo lists its one group under no name.
        members = groups.get(_group(oldest), groups.get("", []))
        wait: Record = {"state": "waiting", "op": _op(oldest), "text": _description(oldest)}
        if oldest.get("retired") and oldest.get("timeout_ms"):
            # Retired and not completed: it timed out.
            began = oldest["time_created_ns"] / 1e9
            time = max(time or 0, began + oldest["timeout_ms"] / 1000)
            wait["waited_s"] = round(time - began, 3)
        if (peer := _peer(oldest)) is None:
            states[_group(oldest)] |= wait | {"sequence": _sequence(oldest), "members": fold(members)}
        elif peer < len(members):
            pair = fold({rank, members[peer]})
            states[f"{_group(oldest)} between {pair}"] |= wait | {"members": pair}
    world = max(groups.values(), key=len, default=[])
    states[""] |= {"members": fold(world)}
    parsed.records["rank_states"] = [
        {"ts": time, **label, "communicator": name or None, "state": "outside"} | state
        for name, state in states.items()
    ]
    parsed.details = {
        "rank": rank,
        "ranks": len(world),
        "version": str(dump["version"]),
        "entries": len(entries),
        "pending": len(pending),
    }
    return parsed


def _is_whole(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("time_created_ns"), int)
        and isinstance(entry.get("collective_seq_id", entry.get("seq_id")), int)
        and ("process_group" in entry or "pg_id" in entry)
    )


def _ranks(listed: object) -> list[int]:
    """In the group's own order. Newer dumps hold the list as text."""
    return (
        [int(rank) for rank in re.findall(r"\d{1,7}", str(listed))]
        if "-" not in str(listed)
        else unfold(str(listed))
    )


def _group(entry: Entry) -> str:
    return str(entry["process_group"][0] if "process_group" in entry else entry["pg_id"])


def _description(entry: Entry) -> str | None:
    description = str(entry.get("process_group", ("", ""))[1])
    return description if description not in ("", "undefined") else None


def _sequence(entry: Entry) -> int:
    return int(entry.get("collective_seq_id") or entry.get("seq_id") or 0)


def _op(entry: Entry) -> str:
    return str(entry.get("profiling_name")).rpartition(":")[2].split(" ")[0].strip("_") or "collective"


def _peer(entry: Entry) -> int | None:
    found = _PEER.search(str(entry.get("profiling_name")))
    return int(found[1]) if found else None


def _is_pending(entry: Entry, status: dict[str, Any]) -> bool:
    """Gloo marks nothing as completed, and NCCL retires what timed out; the group's own count decides."""
    if entry.get("state") == "completed":
        return False
    if not entry.get("retired"):
        return True
    completed = status.get(str(entry.get("pg_id")), {}).get("last_completed_collective")
    return not entry.get("is_p2p") and completed is not None and _sequence(entry) > int(completed)


def _counts(entries: list[Entry], pending: list[Entry]) -> dict[str, Record]:
    counts: dict[str, Record] = defaultdict(dict)
    for entry in entries:
        if not entry.get("is_p2p") and _peer(entry) is None:
            counts[_group(entry)] = {"launched": _sequence(entry), "completed": _sequence(entry)}
    for entry in reversed(pending):
        if not entry.get("is_p2p") and _peer(entry) is None:
            counts[_group(entry)]["completed"] = max(0, _sequence(entry) - 1)
    return counts
