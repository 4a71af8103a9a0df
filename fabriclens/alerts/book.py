"""Incidents, silences and the outbox, in SQLite. An incident and its messages change together."""

import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fabriclens.alerts.tracked import Message, Tracked
from fabriclens.model.alerts import Alerts, AlertsQuery, Backlog, Silence, SilenceRequest, gravity
from fabriclens.model.errors import BadInputError, NotFoundError, UnavailableError
from fabriclens.model.times import moment

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, cluster TEXT, gravity INTEGER, start REAL, resolved REAL, tracked TEXT);
CREATE INDEX by_end ON incidents (resolved);
CREATE TABLE silences (id TEXT PRIMARY KEY, until REAL, silence TEXT);
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, destination TEXT, message TEXT,
    attempts INTEGER DEFAULT 0, refused INTEGER DEFAULT 0, error TEXT);
CREATE TABLE pauses (destination TEXT PRIMARY KEY, until REAL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Waiting:
    message: Message
    attempts: int


class AlertBook:
    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, threading.Lock()
        self._opened: sqlite3.Connection | None = None

    def close(self) -> None:
        with self._lock:
            if self._opened:
                self._opened.close()
                self._opened = None

    def tracked(self, resolved_since: float, cluster: str | None = None) -> list[Tracked]:
        """The open incidents, and those lately resolved."""
        with self._transaction() as db:
            rows = db.execute(
                "SELECT tracked FROM incidents WHERE (resolved IS NULL OR resolved >= :since) "
                "AND (:cluster IS NULL OR cluster = :cluster) ORDER BY start",
                {"since": resolved_since, "cluster": cluster},
            )
            return [Tracked.model_validate_json(text) for (text,) in rows]

    def record(self, changed: Sequence[Tracked], messages: Sequence[Message]) -> None:
        with self._transaction() as db:
            for tracked in changed:
                it = tracked.incident
                times = (it.start.timestamp(), it.resolved.timestamp() if it.resolved else None)
                db.execute(
                    "INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?)",
                    (it.id, it.cluster, gravity(it.severity), *times, tracked.model_dump_json()),
                )
            db.executemany(
                "INSERT INTO outbox (id, destination, message) VALUES (?, ?, ?)",
                [(message.id, message.destination, message.model_dump_json()) for message in messages],
            )

    def next_for(self, destination: str) -> Waiting | None:
        with self._transaction() as db:
            row = db.execute(
                "SELECT message, attempts FROM outbox WHERE destination = ? AND NOT refused "
                "ORDER BY number LIMIT 1",
                (destination,),
            ).fetchone()
        return Waiting(Message.model_validate_json(row[0]), row[1]) if row else None

    def delivered(self, message: Message) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM outbox WHERE id = ?", (message.id,))

    def failed(self, message: Message, error: str, *, for_good: bool) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE outbox SET attempts = attempts + 1, refused = ?, error = ? WHERE id = ?",
                (for_good, error, message.id),
            )

    def pause(self, destination: str, until: float) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR REPLACE INTO pauses VALUES (?, ?)", (destination, until))

    def paused_until(self, destination: str) -> float:
        with self._transaction() as db:
            row = db.execute("SELECT until FROM pauses WHERE destination = ?", (destination,)).fetchone()
        return float(row[0]) if row else 0

    def silence(self, request: SilenceRequest, now: float) -> Silence:
        silence = Silence(
            id=uuid.uuid4().hex[:8],
            until=moment(now + request.seconds),
            **request.model_dump(exclude={"seconds"}),
        )
        with self._transaction() as db:
            known = db.execute("SELECT 1 FROM incidents WHERE id = ?", (request.incident,)).fetchone()
            if request.incident and not known:
                raise NotFoundError(
                    f"there is no incident '{request.incident}'; `fabriclens alerts list` has them"
                )
            db.execute("DELETE FROM silences WHERE until <= ?", (now,))
            db.execute(
                "INSERT INTO silences VALUES (?, ?, ?)",
                (silence.id, now + request.seconds, silence.model_dump_json()),
            )
        return silence

    def lift(self, silence_id: str) -> Silence:
        with self._transaction() as db:
            row = db.execute("SELECT silence FROM silences WHERE id = ?", (silence_id,)).fetchone()
            if not row:
                raise NotFoundError(f"there is no silence '{silence_id}'; `fabriclens alerts list` has them")
            db.execute("DELETE FROM silences WHERE id = ?", (silence_id,))
        return Silence.model_validate_json(row[0])

    def silences(self, now: float) -> list[Silence]:
        with self._transaction() as db:
            rows = db.execute("SELECT silence FROM silences WHERE until > ? ORDER BY until", (now,))
            return [Silence.model_validate_json(text) for (text,) in rows]

    def listing(self, query: AlertsQuery, now: float) -> Alerts:
        chosen = (
            "FROM incidents WHERE (:resolved OR resolved IS NULL) AND (:cluster IS NULL OR cluster = "
            ":cluster)"
        )
        with self._transaction() as db:
            [total] = db.execute(f"SELECT count(*) {chosen}", query.model_dump()).fetchone()
            rows = db.execute(
                f"SELECT tracked {chosen} ORDER BY resolved IS NOT NULL, resolved DESC, gravity DESC, "
                "start DESC LIMIT :limit",
                query.model_dump(),
            )
            incidents = [Tracked.model_validate_json(text).incident for (text,) in rows]
            backlogs = db.execute(
                "SELECT destination, sum(NOT refused), sum(refused), (SELECT error FROM outbox AS own WHERE "
                "own.destination = outbox.destination AND error IS NOT NULL ORDER BY number DESC LIMIT 1) "
                "FROM outbox GROUP BY destination ORDER BY destination"
            ).fetchall()
        silences = self.silences(now)
        return Alerts(
            incidents=incidents,
            total=total,
            silenced=[it.id for it in incidents if any(silence.covers(it) for silence in silences)],
            silences=silences,
            backlogs=[Backlog(destination=d, waiting=w, refused=r, error=e) for d, w, r, e in backlogs],
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._opened = self._opened or self._open()
                with self._opened:
                    yield self._opened
        except sqlite3.Error as error:
            raise UnavailableError(f"{self._file} cannot be used: {error}") from None

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._file, check_same_thread=False)
        try:
            [version] = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise BadInputError(
                    f"{self._file} has version {version} and this fabriclens knows {VERSION}; upgrade it"
                )
            if not version:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise
        return db
