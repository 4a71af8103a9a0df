"""Which job was hit by which episode. Also the loop that keeps episodes up to date in a server."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from fabriclens.correlator.detection.episodes import catch_up, read_episodes
from fabriclens.correlator.jobs.runs import find_run
from fabriclens.correlator.timegrid import Span
from fabriclens.model import units
from fabriclens.model.answers.reports import Episode, Impact
from fabriclens.model.answers.verdict import Interval
from fabriclens.model.errors import BadInputError, FabriclensError
from fabriclens.model.queries import ImpactQuery, RunQuery
from fabriclens.model.times import LATEST_S
from fabriclens.store.change_log import bucket_of, read_buckets, read_clusters, read_extent, read_stale
from fabriclens.store.engines.base import Engine
from fabriclens.store.future_samples import MAX_AHEAD_S
from fabriclens.store.schema import BUCKET_S, DAY_S

log = logging.getLogger(__name__)

DEFAULT_WINDOW_S = 86_400
# In a server a question waits for this many passes at most; the loop does the rest.
PASSES_PER_QUESTION = 1
FOLLOWED_WITHIN_S, PAGE_WAITS_S = 300, 2


class Episodes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._detecting = threading.Lock()
        self._in_background = False
        self._followed: dict[str, float] = {}
        self.found_elsewhere = False
        """Another process detects, so this one only reads."""
        self.longest_window_s = math.inf

    @property
    def followed_until(self) -> Mapping[str, float]:
        """By cluster: when the last pass that ended had begun."""
        return dict(self._followed)

    def detect_until(
        self, stop: threading.Event, interval_s: float, then: Callable[[str, float], None] | None = None
    ) -> None:
        """`then` gets each cluster's name, and the time up to which its episodes are known."""
        self._in_background = True
        rest_s = interval_s
        while not stop.wait(rest_s):
            began, waiting = time.monotonic(), 0
            try:
                for name in read_clusters(self._engine):
                    now = time.time()
                    # Two passes: the present, which is always stale, and one of any backlog.
                    waiting += self._catch_up(name, (0, LATEST_S), 2)
                    self._followed[name] = now
                    if then:
                        then(name, now)
            except FabriclensError as error:
                waiting = 0
                log.warning("detection failed and will be tried again: %s", error)
            except Exception:
                waiting = 0
                log.exception("detection failed and will be tried again")
            # On a large cluster, a third of the time is left to ingest and questions.
            took_s = time.monotonic() - began
            rest_s = 0.01 if waiting else max(interval_s - took_s, took_s / 2)

    def impact(self, query: ImpactQuery, *, to_the_second: bool = True) -> Impact:
        """Pages that refresh themselves leave the last seconds to the loop."""
        clusters = [name for name in read_clusters(self._engine) if query.cluster in (None, name)]
        start, end, job = query.start, query.end, None
        if query.job is not None:
            run, _ = find_run(self._engine, query.job, RunQuery.model_validate(query.model_dump()))
            clusters, job = [run.cluster], run.job
            start, end = max(start or 0, run.start), min(end or LATEST_S, run.end)
        window = self._window(clusters, start, end)
        if not window:
            return Impact(window=None, episodes=[], blind_spots=["No samples are stored for this time."])
        if window[1] - window[0] > self.longest_window_s:
            raise BadInputError(
                f"this range holds {(window[1] - window[0]) / DAY_S:,.0f} days of data, which is over "
                "limits.range_days; ask about a shorter time"
            )
        impact = Impact(window=Interval.between(*window), episodes=[])
        for name in clusters:
            if waiting := self._catch_up_for(name, window, to_the_second):
                impact.blind_spots.append(
                    f"{units.duration(waiting * BUCKET_S)} of data in this window is still being analysed."
                )
            impact.episodes += [
                e for e in read_episodes(self._engine, name, window) if _matches(e, job, query)
            ]
        impact.episodes.sort(key=lambda episode: episode.start)
        return impact

    def _catch_up_for(self, cluster: str, span: Span, to_the_second: bool) -> int:
        if self.found_elsewhere:
            # The present is always stale, and no news if the detector has just been there.
            lately = time.time() - FOLLOWED_WITHIN_S
            return len(read_stale(self._engine, cluster, bucket_of(span[0]), bucket_of(span[1]), lately))
        if not self._in_background:
            return self._catch_up(cluster, span, None)
        if to_the_second:
            return self._catch_up(cluster, span, PASSES_PER_QUESTION)
        # The present is always stale, and no news if the loop has just been there.
        since = self._followed.get(cluster, 0)
        last = span[1] if time.time() - since > FOLLOWED_WITHIN_S else min(span[1], since - 2 * BUCKET_S)
        stale = len(read_stale(self._engine, cluster, bucket_of(span[0]), bucket_of(last)))
        if not stale or not self._detecting.acquire(timeout=PAGE_WAITS_S):
            return stale
        try:
            return catch_up(self._engine, cluster, span, PASSES_PER_QUESTION)
        finally:
            self._detecting.release()

    def _catch_up(self, cluster: str, span: Span, most_passes: int | None) -> int:
        with self._detecting:
            return catch_up(self._engine, cluster, span, most_passes)

    def _window(self, clusters: list[str], start: float | None, end: float | None) -> Span | None:
        """The part of the asked window that holds samples; by default its last day."""
        first, last = start or 0, end or LATEST_S
        held = {name: read_buckets(self._engine, name, first, last) for name in clusters}
        if start is None and end is None:
            # Samples that were stored with a wrong date are not the present.
            present = bucket_of(time.time() + MAX_AHEAD_S)
            past = {
                name: [bucket for bucket in buckets if bucket <= present] for name, buckets in held.items()
            }
            held = past if any(past.values()) else held
        extents = [read_extent(self._engine, name, buckets) for name, buckets in held.items() if buckets]
        if not extents:
            return None
        last = min(last, max(extent[1] for extent in extents))
        first = max(last - DEFAULT_WINDOW_S if start is None else first, min(extent[0] for extent in extents))
        return (first, last) if first <= last else None


def _matches(episode: Episode, job: str | None, query: ImpactQuery) -> bool:
    if job is not None and job not in {*episode.aggressors, *(victim.job for victim in episode.victims)}:
        return False
    if query.device is None and query.port is None:
        return True
    ends = [end for end in (episode.location, episode.peer) if end]
    return any(query.device in (None, end.device) and query.port in (None, end.port) for end in ends)
