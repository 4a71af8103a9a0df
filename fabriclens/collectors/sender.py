"""Hold records in memory until the server has stored them."""

import logging
import random
import threading
import time
from collections import deque

from fabriclens.client import Client
from fabriclens.model.errors import BadInputError, FabriclensError
from fabriclens.model.records import KINDS, Record, Records

log = logging.getLogger(__name__)

MOST_SAMPLES, MOST_FACTS = 100_000, 500_000
ROWS_PER_REQUEST = 10_000
LONGEST_WAIT_S = 30


class Sender:
    def __init__(self, client: Client, most_samples: int = MOST_SAMPLES) -> None:
        self._client = client
        # Apart, so that a flood of samples never pushes out the end of a job.
        self._facts: deque[tuple[str, Record]] = deque(maxlen=MOST_FACTS)
        self._samples: deque[tuple[str, Record]] = deque(maxlen=most_samples)
        self._in_flight: Records = {}
        self._lock = threading.Lock()
        self._dropped = 0
        self._skipped: set[str] = set()
        self._offsets: deque[float] = deque(maxlen=10)

    @property
    def clock_ahead_s(self) -> float | None:
        """Of the server's. Delay only makes this clock seem behind, so the largest reading is best."""
        return max(tuple(self._offsets), default=None)

    def add(self, records: Records) -> None:
        with self._lock:
            for kind, rows in records.items():
                queue = self._samples if KINDS[kind].is_sample else self._facts
                self._dropped += max(0, len(queue) + len(rows) - (queue.maxlen or 0))
                queue.extend((kind, row) for row in rows)

    def send_until(self, stop: threading.Event, interval_s: float) -> None:
        failures = 0
        # At a random moment, so that thousands of agents do not arrive together.
        while not stop.wait(
            min(LONGEST_WAIT_S, interval_s * 2 ** min(failures, 8)) * random.uniform(0.7, 1.3)
        ):
            try:
                self.flush()
            except FabriclensError as error:
                if not failures:
                    log.warning("%s; holding the records and trying again", error)
                failures += 1
            else:
                if failures:
                    log.info("the server answers again")
                failures = 0

    def flush(self) -> None:
        """Send all that waits. If that fails, it is kept."""
        while batch := self._next_batch():
            sent = time.time()
            try:
                receipt = self._client.send(batch)
            except BadInputError as error:
                log.error("the server refused %d records for good: %s", sum(map(len, batch.values())), error)
            else:
                if receipt.received:
                    self._offsets.append(sent - receipt.received)
                if receipt.rejected:
                    first = receipt.rejected[0]
                    log.warning(
                        "the server rejected %d records; first, in %s: %s",
                        len(receipt.rejected),
                        first.kind,
                        first.error,
                    )
                if unknown := set(receipt.skipped) - self._skipped:
                    log.warning(
                        "the server is older than this collector and skips %s", ", ".join(sorted(unknown))
                    )
                    self._skipped |= unknown
            self._in_flight = {}

    def _next_batch(self) -> Records:
        with self._lock:
            if not self._in_flight:
                if self._dropped:
                    log.warning("the %d oldest records were dropped while the server was away", self._dropped)
                    self._dropped = 0
                for _ in range(min(ROWS_PER_REQUEST, len(self._facts) + len(self._samples))):
                    kind, row = (self._facts or self._samples).popleft()
                    self._in_flight.setdefault(kind, []).append(row)
            return self._in_flight
