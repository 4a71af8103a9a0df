"""Turn repeated listings of facts into rows that open and close."""

import logging
from pathlib import Path

import orjson

from fabriclens.collectors.base import Reading
from fabriclens.model.records import KINDS, Record, Records

log = logging.getLogger(__name__)

# Open facts are repeated now and then: the server may be new, or a message lost.
REPEAT_S = 120


class SpanTracker:
    """Remembers open facts in a file, so that a restart can close those that ended meanwhile."""

    def __init__(self, state: Path | None) -> None:
        self._state = state
        self._known: dict[tuple[object, ...], tuple[str, Record]] = {}
        self._repeated = 0.0
        try:
            saved = orjson.loads(state.read_bytes()) if state and state.exists() else []
            self._known = {_identity(kind, row): (kind, row) for kind, row in saved}
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s cannot be read (%s); facts that ended meanwhile stay open", state, error)

    def news(self, reading: Reading, now: float) -> Records:
        """The samples, and the facts that began, changed or ended."""
        news: Records = {}
        repeat = now - self._repeated >= REPEAT_S
        listed = {}
        for kind, rows in reading.records.items():
            if KINDS[kind].is_sample:
                news[kind] = list(rows)
                continue
            for row in rows:
                listed[_identity(kind, row)] = (kind, row)
        before = self._known
        self._known = {}
        for identity, (kind, row) in listed.items():
            old = before[identity][1] if identity in before else None
            if KINDS[kind].is_span and "start" not in row:
                row = {**row, "start": old["start"] if old else now, "first_seen": 1}
            if old and old.get("end") is not None and row.get("end") is None:
                row = old
            self._known[identity] = (kind, row)
            if row != old or (repeat and row.get("end") is None):
                news.setdefault(kind, []).append(_sent(row, now))
        for identity, (kind, row) in before.items():
            if identity not in listed and kind in reading.complete and row.get("end") is None:
                news.setdefault(kind, []).append(
                    _sent({**row, "end": max(now, float(row["start"] or 0))}, now)
                )
        if repeat:
            self._repeated = now
        if self._known != before:
            self._save()
        return {kind: rows for kind, rows in news.items() if rows}

    def _save(self) -> None:
        if not self._state:
            return
        try:
            self._state.parent.mkdir(parents=True, exist_ok=True)
            draft = self._state.with_suffix(".new")
            draft.write_bytes(orjson.dumps(list(self._known.values())))
            draft.replace(self._state)
        except OSError as error:
            log.warning("%s cannot be written (%s); set `state` in the config", self._state, error.strerror)
            self._state = None


def _identity(kind: str, row: Record) -> tuple[object, ...]:
    """A start that we made up is no part of what tells one listed fact from another."""
    made_up = "start" not in row or "first_seen" in row
    return (kind, *(row.get(name) for name in KINDS[kind].identity if name != "start" or not made_up))


def _sent(row: Record, now: float) -> Record:
    return {name: value for name, value in row.items() if name != "first_seen"} | {"observed": now}
