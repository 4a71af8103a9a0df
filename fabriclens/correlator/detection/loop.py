"""Keep episodes up to date: in a server's loop, or as far as a question needs."""

import logging
import threading
import time
from collections.abc import Callable

from fabriclens.correlator.detection.episodes import catch_up
from fabriclens.correlator.timegrid import Span
from fabriclens.model.errors import FabriclensError
from fabriclens.model.times import LATEST_S
from fabriclens.store.change_log import bucket_of, read_clusters, read_stale
from fabriclens.store.engines.base import Engine
from fabriclens.store.schema import BUCKET_S

log = logging.getLogger(__name__)

PASSES_PER_ROUND = 2  # the present, which is always stale, and one of any backlog
PASSES_PER_QUESTION = 1  # in a server a question waits for no more; the loop does the rest
FOLLOWED_WITHIN_S = 300  # the present is always stale, and no news if the loop was there this lately
PAGE_WAITS_S = 2  # for a running pass; then the page is drawn with what is known
MIN_REST_SHARE = 0.5  # of a round's time: a large cluster leaves a third of all to ingest and questions
BACKLOG_REST_S = 0.01  # only so that a waiting question gets the lock


class Detection:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._in_background = False
        self.runs_elsewhere = False
        """Another process detects, so this one only reads."""
        self.followed_until: dict[str, float] = {}
        """By cluster: when the last pass that ended had begun."""

    def run_until(self, stop: threading.Event, interval_s: float, then: Callable[[str, float], None]) -> None:
        """`then` gets each cluster's name, and the time up to which its episodes are known."""
        self._in_background = True
        rest_s = interval_s
        while not stop.wait(rest_s):
            began, waiting = time.monotonic(), 0
            try:
                for name in read_clusters(self._engine):
                    now = time.time()
                    waiting += self._catch_up(name, (0, LATEST_S), PASSES_PER_ROUND)
                    # A new dict, as other threads walk this one.
                    self.followed_until = self.followed_until | {name: now}
                    then(name, now)
            except FabriclensError as error:
                waiting = 0
                log.warning("detection failed and will be tried again: %s", error)
            except Exception:
                waiting = 0
                log.exception("detection failed and will be tried again")
            took_s = time.monotonic() - began
            rest_s = BACKLOG_REST_S if waiting else max(interval_s - took_s, MIN_REST_SHARE * took_s)

    def catch_up_for_question(self, cluster: str, span: Span, to_the_second: bool) -> int:
        """Returns how many buckets still wait."""
        lately = time.time() - FOLLOWED_WITHIN_S
        if self.runs_elsewhere:
            return len(read_stale(self._engine, cluster, bucket_of(span[0]), bucket_of(span[1]), lately))
        if not self._in_background:
            return self._catch_up(cluster, span, None)
        if to_the_second:
            return self._catch_up(cluster, span, PASSES_PER_QUESTION)
        since = self.followed_until.get(cluster, 0)
        last = span[1] if since < lately else min(span[1], since - 2 * BUCKET_S)
        stale = len(read_stale(self._engine, cluster, bucket_of(span[0]), bucket_of(last)))
        if not stale or not self._lock.acquire(timeout=PAGE_WAITS_S):
            return stale
        try:
            return catch_up(self._engine, cluster, span, PASSES_PER_QUESTION)
        finally:
            self._lock.release()

    def _catch_up(self, cluster: str, span: Span, max_passes: int | None) -> int:
        with self._lock:
            return catch_up(self._engine, cluster, span, max_passes)
