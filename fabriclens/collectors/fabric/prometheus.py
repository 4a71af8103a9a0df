"""The raw samples of a site's Prometheus: the present first, then its history piece by piece."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import orjson

from fabriclens.collectors.base import Reading
from fabriclens.collectors.fabric.http import checked_url, client_options, without_ignored
from fabriclens.collectors.runtime.saved_state import SavedState
from fabriclens.config.fabric import PrometheusConfig
from fabriclens.formats.counters import Meter
from fabriclens.formats.parsed import Origin
from fabriclens.formats.prometheus.metrics import read_series, wanted_names
from fabriclens.formats.prometheus.series import Series, is_reply, parse_reply
from fabriclens.model import units
from fabriclens.model.errors import UnavailableError
from fabriclens.model.records import KINDS, Record, Records

# A scrape is stamped when it begins, and shows only when it has ended.
OVERLAP_S = 20
# A piece is sized to a reply that Prometheus and we can hold.
FIRST_PIECE_S, MAX_PIECE_S, POINTS_PER_PIECE = 60, 6 * 3600, 1_000_000
# It grows by steps, because a stretch without data says nothing of the next.
MAX_PIECE_GROWTH, MAX_PIECE_AFTER_EMPTY_S = 8, 1800
# History reaches this far into the present's time, so that no interval falls between the two.
SEAM_S = 120
_NOTHING = "It holds none of the metrics that are read; see docs/sources/fabric.md, and check the selector."


@dataclass
class _Cursor:
    at: float
    meter: Meter = field(default_factory=Meter)
    piece_s: float = FIRST_PIECE_S


class Prometheus:
    def __init__(
        self,
        config: PrometheusConfig,
        state: Path | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = checked_url(config.url, "collect.prometheus.url")
        self._config, self._state = config, SavedState(state)
        options = client_options(config, url, "collect.prometheus")
        self._http = httpx.Client(base_url=url, transport=transport, **options)
        self._cursors: tuple[_Cursor, _Cursor] | None = None
        self._history_until = 0.0
        self._facts: dict[tuple[object, ...], tuple[str, Record]] = {}

    def _start(self, now: float) -> tuple[_Cursor, _Cursor]:
        since = now - self._config.backfill_hours * 3600
        if done_until := self._state.load(float, "its history is read again"):
            since = max(since, done_until - SEAM_S)
        self._history_until = now if since < now else 0
        return _Cursor(now - min(SEAM_S, FIRST_PIECE_S - 1)), _Cursor(min(since, now))

    def read(self, now: float) -> Reading:
        present, history = self._cursors = self._cursors or self._start(now)
        # Where this poll began, because its own records may never reach the server.
        done_until = history.at if history.at < self._history_until else present.at
        records: Records = defaultdict(list)
        limits = [] if self._advance(present, now, records) else [_NOTHING]
        if history.at < self._history_until:
            try:
                self._advance(history, self._history_until, records)
            except UnavailableError as error:
                limits.append(f"Its history cannot be read: {error}.")
        if (left_s := max(self._history_until - history.at, 0) + now - present.at) > 0:
            limits.append(f"{units.duration(left_s)} of its history is still to be read.")
        self._state.save(done_until)
        # All that were ever seen: history's hosts and the present's differ, and neither has ended the other.
        for kind, row in self._facts.values():
            records[kind].append(dict(row))
        return Reading(dict(records), limits=limits, all_along=True)

    def _advance(self, cursor: _Cursor, until: float, records: Records) -> int:
        end = min(until, cursor.at + cursor.piece_s)
        try:
            series = without_ignored(self._query(end, end - cursor.at + OVERLAP_S), self._config)
        except UnavailableError:
            # It may have been too much.
            cursor.piece_s = max(self._config.interval_s * 2, cursor.piece_s / 4)
            raise
        points = sum(len(one.points) for one in series)
        fitting_s = (end - cursor.at + OVERLAP_S) * POINTS_PER_PIECE / max(points, 1)
        longest_s = min(MAX_PIECE_S if points else MAX_PIECE_AFTER_EMPTY_S, MAX_PIECE_GROWTH * cursor.piece_s)
        cursor.at, cursor.piece_s = end, max(self._config.interval_s * 2, min(fitting_s, longest_s))
        parsed = read_series(series, Origin(end))
        for kind, rows in (*cursor.meter.records(parsed.readings).items(), *parsed.records.items()):
            if KINDS[kind].is_sample:
                records[kind] += rows
            else:
                self._facts |= {(kind, *map(row.get, KINDS[kind].identity)): (kind, row) for row in rows}
        return points

    def _query(self, end: float, seconds: float) -> list[Series]:
        """One query, so that no scrape is seen by half. Its raw samples, not values at steps."""
        names = orjson.dumps(wanted_names().pattern).decode()
        labels = ",".join(filter(None, (f"__name__=~{names}", self._config.selector.strip("{} "))))
        asked = {"query": f"{{{labels}}}[{max(1, round(seconds * 1000))}ms]", "time": f"{end:.3f}"}
        try:
            response = self._http.post("api/v1/query", data=asked)
            reply = orjson.loads(response.content)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"no answer from Prometheus ({cause})") from None
        except orjson.JSONDecodeError:
            reply = None
        if not is_reply(reply):
            reason = reply.get("error") if isinstance(reply, dict) else None
            status = f"with HTTP status {response.status_code}"
            raise UnavailableError(f"Prometheus answered {reason or status}")
        return parse_reply(reply)
