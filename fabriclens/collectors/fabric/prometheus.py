"""The raw samples of a site's Prometheus: the present first, then its history piece by piece."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import orjson

from fabriclens.collectors.base import Reading
from fabriclens.collectors.fabric.http import (
    checked_url,
    client_options,
    skipped_limits,
    with_remedy,
    without_ignored,
)
from fabriclens.collectors.fabric.late_samples import MARKERS, MAX_LAG_S, Arrivals, compare, instance_of
from fabriclens.collectors.runtime.saved_state import SavedState
from fabriclens.config.fabric import PrometheusConfig
from fabriclens.formats.counters import Meter
from fabriclens.formats.gpu.readings import GpuWatch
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
SILENT_S = 120  # two scrapes at Prometheus's default interval
_NOTHING = (
    f"It holds none of the metrics that are read, or gets them over {units.duration(MAX_LAG_S)} late; "
    "see docs/sources/fabric.md, and check the selector."
)
_LATE = (
    "Samples of {} reach it up to {} late, and so do verdicts and alerts. Check its remote write and the "
    "sources' clocks, or scrape them directly with [[collect.exporters]]."
)


@dataclass
class _Cursor:
    at: float
    meter: Meter = field(default_factory=Meter)
    gpus: GpuWatch = field(default_factory=GpuWatch)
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
        self._arrivals: Arrivals | None = None
        self._heard: dict[str, float] = {}
        """By instance: when its metrics last came."""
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
        done_until = present.at - max(self._lags_s().values(), default=0)
        done_until = min(done_until, history.at) if history.at < self._history_until else done_until
        records: Records = defaultdict(list)
        limits = self._read_present(present, now, records)
        if history.at < self._history_until:
            try:
                end, series = self._next_piece(history, self._history_until)
                self._take(history, end, series, records)
            except UnavailableError as error:
                limits.append(f"Its history cannot be read: {error}.")
        if (left_s := max(self._history_until - history.at, 0) + now - present.at) > 0:
            limits.append(f"{units.duration(left_s)} of its history is still to be read.")
        self._state.save(done_until)
        # All that were ever seen: history's hosts and the present's differ, and neither has ended the other.
        for kind, row in self._facts.values():
            records[kind].append(dict(row))
        return Reading(dict(records), limits=limits, all_along=True)

    def _lags_s(self) -> dict[str, float]:
        """Not of the many targets that have nothing for us."""
        lags_s = self._arrivals.lags_s if self._arrivals else {}
        return {instance: lag_s for instance, lag_s in lags_s.items() if instance in self._heard}

    def _read_present(self, cursor: _Cursor, now: float, records: Records) -> list[str]:
        start, end, limits = cursor.at - OVERLAP_S, min(now, cursor.at + cursor.piece_s), []
        try:
            # First, so that all that they show is there for the next two queries.
            arrivals = compare(self._query(MARKERS, start - MAX_LAG_S, end), self._arrivals, start, end)
        except UnavailableError as error:
            arrivals = Arrivals(self._arrivals.newest if self._arrivals else {})
            limits.append(f"Samples that reach it late cannot be found: {error}.")
        end, series = self._next_piece(cursor, now)
        if arrivals.missed:
            # A window leaves out its own start.
            since = min(arrivals.missed.values()) - 1
            instances = "|".join(map(re.escape, sorted(arrivals.missed)))
            try:
                series += self._query(wanted_names().pattern, since, start, instances)
            except UnavailableError as error:
                limits.append(f"Samples that reached it late are lost: {error}.")
        self._heard = {name: at for name, at in self._heard.items() if end - at < MAX_LAG_S}
        self._heard |= dict.fromkeys(map(instance_of, series), end)
        limits += self._take(cursor, end, arrivals.whole_scrapes(series, self._arrivals), records)
        self._arrivals = arrivals
        if lags_s := self._lags_s():
            late = units.listing(sorted(name or "its targets" for name in lags_s))
            limits.append(_LATE.format(late, units.duration(round(max(lags_s.values())))))
        return limits if any(end - at < SILENT_S for at in self._heard.values()) else [*limits, _NOTHING]

    def _next_piece(self, cursor: _Cursor, until: float) -> tuple[float, list[Series]]:
        end = min(until, cursor.at + cursor.piece_s)
        try:
            return end, self._query(wanted_names().pattern, cursor.at - OVERLAP_S, end)
        except UnavailableError:
            # It may have been too much.
            cursor.piece_s = max(self._config.interval_s * 2, cursor.piece_s / 4)
            raise

    def _take(self, cursor: _Cursor, end: float, series: list[Series], records: Records) -> list[str]:
        points = sum(len(one.points) for one in series)
        fitting_s = (end - cursor.at + OVERLAP_S) * POINTS_PER_PIECE / max(points, 1)
        longest_s = min(MAX_PIECE_S if points else MAX_PIECE_AFTER_EMPTY_S, MAX_PIECE_GROWTH * cursor.piece_s)
        cursor.at, cursor.piece_s = end, max(self._config.interval_s * 2, min(fitting_s, longest_s))
        parsed = read_series(series, Origin(end), cursor.gpus)
        for kind, rows in (*cursor.meter.records(parsed.readings).items(), *parsed.records.items()):
            if KINDS[kind].is_sample:
                records[kind] += rows
            else:
                self._facts |= {(kind, *map(row.get, KINDS[kind].identity)): (kind, row) for row in rows}
        return skipped_limits(series, parsed.skipped)

    def _query(self, names: str, start: float, end: float, instances: str | None = None) -> list[Series]:
        """One query, so that no scrape is seen by half. Its raw samples, not values at steps."""
        patterns = {"__name__": names} | ({} if instances is None else {"instance": instances})
        matchers = [f"{label}=~{orjson.dumps(pattern).decode()}" for label, pattern in patterns.items()]
        labels = ",".join(filter(None, (*matchers, self._config.selector.strip("{} "))))
        asked = {"query": f"{{{labels}}}[{max(1, round((end - start) * 1000))}ms]", "time": f"{end:.3f}"}
        try:
            response = self._http.post("api/v1/query", data=asked)
            reply = orjson.loads(response.content)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(with_remedy(f"no answer from Prometheus ({cause})")) from None
        except orjson.JSONDecodeError:
            reply = None
        if not is_reply(reply):
            reason = reply.get("error") if isinstance(reply, dict) else None
            status = with_remedy(f"with HTTP status {response.status_code}")
            raise UnavailableError(f"Prometheus answered {reason or status}")
        return without_ignored(parse_reply(reply), self._config)
