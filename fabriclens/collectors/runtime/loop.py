"""Run collectors, and send their records and their health to the server."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import quote

from fabriclens.client import Client
from fabriclens.collectors.base import Collector, Outcome
from fabriclens.collectors.runtime.fact_tracker import FactTracker
from fabriclens.collectors.runtime.polling import Poller, stop_on_signals
from fabriclens.collectors.runtime.sender import MAX_SAMPLES, Sender
from fabriclens.collectors.runtime.spool import Spool
from fabriclens.config import Config
from fabriclens.model.errors import FabriclensError
from fabriclens.model.records import Record, Records

log = logging.getLogger(__name__)

HEALTH_EVERY_S = 60  # an unchanged state is repeated, as the sign of life
SEND_EVERY_S = 5  # at the latest, however seldom the collectors poll


def state_file(config: Config, *names: str) -> Path:
    return config.state / (quote("-".join((config.cluster, *names)), safe="") + ".json")


def run_collectors(
    collectors: Sequence[Collector],
    config: Config,
    server: str,
    *,
    source: str,
    name: str,
    max_samples: int = MAX_SAMPLES,
    spool_mb: float | None = None,
) -> None:
    """Until SIGTERM or SIGINT."""
    stop = stop_on_signals()
    with closing(Client(server, timeout_s=30, credentials=config.agent_credentials())) as client:
        sender = Sender(client, max_samples, _open_spool(config, name, spool_mb or config.agent.spool_mb))

        def deliver(records: Records) -> None:
            label = {"cluster": config.cluster, "source": source}
            sender.add({kind: [label | row for row in rows] for kind, rows in records.items()})

        pollers = [
            Poller(c, FactTracker(state_file(config, name, c.name)), deliver, source) for c in collectors
        ]
        for poller in pollers:
            poller.start(stop)
        health = partial(_report_health, pollers, sender, name, deliver, stop)
        threading.Thread(target=health, daemon=True).start()
        log.info("%s reports %s", name, ", ".join(collector.name for collector in collectors))
        sender.send_until(stop, min([SEND_EVERY_S, *(collector.interval_s for collector in collectors)]))
        try:
            sender.flush(backlog_s=0)
        except FabriclensError as error:
            log.warning("stopping with records unsent: %s", error)


def _open_spool(config: Config, name: str, size_mb: float) -> Spool | None:
    folder = state_file(config, name).with_suffix(".spool")
    try:
        return Spool(folder, round(size_mb * 1e6))
    except OSError as error:
        log.warning("%s cannot be used as the spool: %s", folder, error.strerror)
        return None


def health_record(
    device: str, collector: str, outcome: Outcome, clock_ahead_s: float | None = None
) -> Record:
    row: Record = {"ts": time.time(), "device": device, "collector": collector, "state": outcome.state}
    if clock_ahead_s is not None:
        row["clock_ahead_s" if clock_ahead_s >= 0 else "clock_behind_s"] = round(abs(clock_ahead_s), 3)
    return row | {"text": outcome.text}


def _report_health(
    pollers: list[Poller],
    sender: Sender,
    device: str,
    deliver: Callable[[Records], None],
    stop: threading.Event,
) -> None:
    reported, reported_at = None, 0.0
    spooling, spooling_at = Outcome("works"), -math.inf
    while not stop.wait(1):
        outcomes = {poller.collector.name: outcome for poller in pollers if (outcome := poller.outcome)}
        # Its counts may change with every poll.
        if time.monotonic() - spooling_at >= HEALTH_EVERY_S and sender.outcome != spooling:
            spooling, spooling_at = sender.outcome, time.monotonic()
            log.warning("spool: %s. %s", spooling.state, spooling.text)
        outcomes["spool"] = spooling
        news = (outcomes, sender.clock_ahead_s is None)
        if news != reported or time.monotonic() - reported_at >= HEALTH_EVERY_S:
            reported, reported_at = news, time.monotonic()
            rows = [health_record(device, name, it, sender.clock_ahead_s) for name, it in outcomes.items()]
            deliver({"source_states": rows})
