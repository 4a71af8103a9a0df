"""Turn repeated listings of facts into rows that open and close."""

from collections.abc import Callable
from pathlib import Path

import orjson

from fabriclens.collectors.base import Reading
from fabriclens.collectors.runtime.saved_state import SavedState
from fabriclens.model.records import KINDS, Record, Records

# Open facts are repeated now and then: the server may be new, or a message lost.
REPEAT_S = 120
# These run to hundreds on each node, and a fabric's facts to many thousands.
BULKY_KINDS, BULKY_ROWS, BULKY_REPEAT_S = frozenset({"queue_pairs", "connections"}), 20_000, 3600


class FactTracker:
    """Remembers open facts in a file, so that a restart can close those that ended meanwhile."""

    def __init__(self, state: Path | None) -> None:
        self._state = SavedState(state)
        self._known = self._state.load(_by_identity, "facts that ended meanwhile stay open") or {}
        self._repeated: dict[str, float] = {}

    def news(self, reading: Reading, now: float, deliver: Callable[[Records], None] | None = None) -> Records:
        """The samples, and the facts that began, changed or ended.

        They are delivered before they are remembered, so that a kill in between loses none.
        """
        before, news = self._known, self._compare(reading, now)
        if deliver:
            deliver(news)
        if self._known is not before and self._known != before:
            self._state.save(list(self._known.values()))
        return news

    def _compare(self, reading: Reading, now: float) -> Records:
        news: Records = {}
        listed, repeated = {}, set()
        for kind, rows in reading.records.items():
            if KINDS[kind].is_sample:
                news[kind] = list(rows)
                continue
            bulky = kind in BULKY_KINDS or len(rows) > BULKY_ROWS
            if now - self._repeated.get(kind, 0) >= (BULKY_REPEAT_S if bulky else REPEAT_S):
                self._repeated[kind] = now
                repeated.add(kind)
            for row in rows:
                listed[_identity(kind, row)] = (kind, row)
        covered = {kind for kind in reading.records if not KINDS[kind].is_sample} | reading.complete
        if not covered:
            return {kind: rows for kind, rows in news.items() if rows}
        before, since = self._known, None if reading.all_along and not self._known else now
        # A reading may leave out a kind that has not changed.
        self._known = {identity: known for identity, known in before.items() if known[0] not in covered}
        for identity, (kind, row) in listed.items():
            old = before[identity][1] if identity in before else None
            if KINDS[kind].is_span and "start" not in row:
                row = {**row, "start": old["start"] if old else since, "first_seen": 1}
            if old and old.get("end") is not None and row.get("end") is None:
                row = old
            self._known[identity] = (kind, row)
            if row != old or (kind in repeated and row.get("end") is None):
                news.setdefault(kind, []).append(_sent(row, now))
        for identity, (kind, row) in before.items():
            is_gone = identity not in listed and kind in reading.complete
            if is_gone and KINDS[kind].is_span and row.get("end") is None:
                ended = row | {"end": max(now, float(row["start"] or 0))}
                news.setdefault(kind, []).append(_sent(ended, now))
        return {kind: rows for kind, rows in news.items() if rows}


def _by_identity(saved: bytes) -> dict[tuple[object, ...], tuple[str, Record]]:
    return {_identity(kind, row): (kind, row) for kind, row in orjson.loads(saved)}


def _identity(kind: str, row: Record) -> tuple[object, ...]:
    """A start that we made up is no part of what tells one listed fact from another."""
    made_up = "start" not in row or "first_seen" in row
    return (kind, *(row.get(name) for name in KINDS[kind].identity if name != "start" or not made_up))


def _sent(row: Record, now: float) -> Record:
    return {name: value for name, value in row.items() if name != "first_seen"} | {"observed": now}
