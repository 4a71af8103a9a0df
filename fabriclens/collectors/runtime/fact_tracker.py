"""Turn repeated listings of facts into rows that open and close."""

import logging
from collections.abc import Callable
from pathlib import Path

import orjson

from fabriclens.collectors.base import Reading
from fabriclens.model.records import KINDS, Record, Records
from fabriclens.recordings.private import private_file

log = logging.getLogger(__name__)

# Open facts are repeated now and then: the server may be new, or a message lost.
REPEAT_S = 120
# These run to hundreds on each node, and a fabric's facts to many thousands.
BULKY_KINDS, BULKY_ROWS, BULKY_REPEAT_S = frozenset({"queue_pairs", "connections"}), 20_000, 3600


class FactTracker:
    """Remembers open facts in a file, so that a restart can close those that ended meanwhile."""

    def __init__(self, state: Path | None) -> None:
        self._state = state
        self._known: dict[tuple[object, ...], tuple[str, Record]] = {}
        self._repeated: dict[str, float] = {}
        try:
            saved = orjson.loads(state.read_bytes()) if state and state.exists() else []
            self._known = {_identity(kind, row): (kind, row) for kind, row in saved}
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s cannot be read (%s); facts that ended meanwhile stay open", state, error)

    def news(self, reading: Reading, now: float, deliver: Callable[[Records], None] | None = None) -> Records:
        """The samples, and the facts that began, changed or ended.

        They are delivered before they are remembered, so that a kill in between loses none.
        """
        before, news = self._known, self._compare(reading, now)
        if deliver:
            deliver(news)
        if self._known is not before and self._known != before:
            self._save()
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
        told = {kind for kind in reading.records if not KINDS[kind].is_sample} | reading.complete
        if not told:
            return {kind: rows for kind, rows in news.items() if rows}
        before, since = self._known, None if reading.all_along and not self._known else now
        # A reading may leave out a kind that has not changed.
        self._known = {identity: known for identity, known in before.items() if known[0] not in told}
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
            if (
                identity not in listed
                and kind in reading.complete
                and KINDS[kind].is_span
                and row.get("end") is None
            ):
                news.setdefault(kind, []).append(
                    _sent({**row, "end": max(now, float(row["start"] or 0))}, now)
                )
        return {kind: rows for kind, rows in news.items() if rows}

    def _save(self) -> None:
        if not self._state:
            return
        if not save_state(self._state, list(self._known.values())):
            self._state = None


def save_state(file: Path, state: object) -> bool:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".new")
        with private_file(draft) as opened:
            opened.write(orjson.dumps(state))
        draft.replace(file)
    except OSError as error:
        log.warning("%s cannot be written (%s); set `state` in the config", file, error.strerror)
        return False
    return True


def _identity(kind: str, row: Record) -> tuple[object, ...]:
    """A start that we made up is no part of what tells one listed fact from another."""
    made_up = "start" not in row or "first_seen" in row
    return (kind, *(row.get(name) for name in KINDS[kind].identity if name != "start" or not made_up))


def _sent(row: Record, now: float) -> Record:
    return {name: value for name, value in row.items() if name != "first_seen"} | {"observed": now}
