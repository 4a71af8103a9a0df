"""Many devices at once, each in a task of its own, so that a dead or slow one delays no other."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any

from tenacity import AsyncRetrying, TryAgain, wait_exponential

from fabriclens.collectors.base import Outcome, Reading
from fabriclens.collectors.runtime.loop import HEALTH_EVERY_S, health_record
from fabriclens.formats.counters import Meter, PortReading
from fabriclens.formats.packets.sflow_records import Directory
from fabriclens.model import units
from fabriclens.model.records import KINDS, Records

MAX_BACK_OFF_S = 60  # a device that worked for longer is tried again at once
FACTS_EVERY_S = 60  # unchanged facts run to thousands of rows, so not with every poll
MAX_LIMITS = 10  # each device's own state holds the rest

Watch = Callable[[], Coroutine[Any, Any, None]]
"""Reports one device until that fails."""


async def until_next_interval(interval_s: float) -> None:
    """By the wall clock, so that the two ends of a cable count the same packets."""
    await asyncio.sleep(interval_s - time.time() % interval_s)


class DeviceTasks:
    def __init__(self, name: str, watches: Mapping[str, Watch], directory: Directory | None = None) -> None:
        self._name, self._watches, self._directory = name, watches, directory or Directory()
        self._lock, self._meter = threading.Lock(), Meter()
        self._samples: Records = defaultdict(list)
        self._facts: dict[str, Records] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._reported: dict[str, tuple[Outcome, float]] = {}
        self._facts_reported_at = 0.0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name=name, daemon=True)

    def report(self, device: str, readings: Iterable[PortReading], records: Records, limit: str = "") -> None:
        """`records` holds all the device's facts, or none if they are as before."""
        metered = self._meter.records(readings)
        facts = {kind: rows for kind, rows in records.items() if not KINDS[kind].is_sample}
        with self._lock:
            for kind, rows in (*metered.items(), *records.items()):
                self._samples[kind] += rows if KINDS[kind].is_sample else []
            self._outcomes[device] = Outcome("limited" if limit else "works", limit)
            if facts and facts != self._facts.get(device):
                self._facts[device], self._facts_reported_at = facts, 0
                self._directory.learn(facts)

    def read(self, now: float) -> Reading:
        if not self._thread.ident:
            self._thread.start()
        with self._lock:
            records: Records = defaultdict(list, {kind: rows for kind, rows in self._samples.items() if rows})
            self._samples, outcomes = defaultdict(list), dict(self._outcomes)
            if now - self._facts_reported_at >= FACTS_EVERY_S:
                self._facts_reported_at = now
                for kind, rows in (item for facts in self._facts.values() for item in facts.items()):
                    records[kind] += map(dict, rows)
        by_text = defaultdict(list)
        for device, outcome in outcomes.items():
            reported, then = self._reported.get(device, (None, 0))
            if outcome != reported or now - then >= HEALTH_EVERY_S:
                self._reported[device] = (outcome, now)
                records["source_states"].append(health_record(device, self._name, outcome))
            by_text[outcome.text].append(device)
        limits = [f"{units.listing(sorted(by_text[text]))}: {text}" for text in sorted(by_text) if text]
        awaited = [device for device in self._watches if device not in outcomes]
        # No kind is complete: a switch that is silent has not lost its cables.
        return Reading(dict(records), limits=limits[:MAX_LIMITS], all_along=True, awaited=awaited)

    def close(self) -> None:
        self._stop.set()
        with suppress(RuntimeError):
            self._thread.join()

    async def _run(self) -> None:
        tasks = [asyncio.create_task(self._keep(device, watch)) for device, watch in self._watches.items()]
        while not self._stop.is_set():
            await asyncio.sleep(0.2)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep(self, device: str, watch: Watch) -> None:
        while True:
            await AsyncRetrying(wait=wait_exponential(max=MAX_BACK_OFF_S))(self._attempt, device, watch)

    async def _attempt(self, device: str, watch: Watch) -> None:
        began = time.monotonic()
        try:
            await watch()
        except Exception as error:
            with self._lock:
                self._outcomes[device] = Outcome("failed", str(error) or type(error).__name__)
        if time.monotonic() - began < MAX_BACK_OFF_S:
            raise TryAgain
