"""Run collectors, each in its own thread, so that one that fails or hangs stops no other."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from urllib.parse import quote

from fabriclens.client import Client
from fabriclens.collectors.base import AbsentError, Collector
from fabriclens.collectors.sender import Sender
from fabriclens.collectors.spans import SpanTracker
from fabriclens.config import Config
from fabriclens.model.errors import FabriclensError
from fabriclens.model.records import Records

log = logging.getLogger(__name__)


def run_collectors(
    collectors: Sequence[Collector], config: Config, server: str, *, source: str, name: str
) -> None:
    """Until SIGTERM or SIGINT."""
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop.set())
    with closing(Client(server, timeout_s=30)) as client:
        sender = Sender(client)
        label = {"cluster": config.cluster, "source": source}

        def deliver(records: Records) -> None:
            sender.add({kind: [row | label for row in rows] for kind, rows in records.items()})

        for collector in collectors:
            state = config.state / (quote(f"{config.cluster}-{name}-{collector.name}", safe="") + ".json")
            work = (collector, SpanTracker(state), deliver, stop)
            threading.Thread(target=poll_until, args=work, name=collector.name, daemon=True).start()
        log.info("%s reports %s", name, ", ".join(collector.name for collector in collectors))
        sender.send_until(stop, min(5, *(collector.interval_s for collector in collectors)))
        try:
            sender.flush()
        except FabriclensError as error:
            log.warning("stopping with records unsent: %s", error)


def poll_until(
    collector: Collector, spans: SpanTracker, deliver: Callable[[Records], None], stop: threading.Event
) -> None:
    problem = None
    while True:
        now, earlier = time.time(), problem
        try:
            deliver(spans.news(collector.read(now), now))
        except AbsentError as absence:
            if (problem := str(absence)) != earlier:
                log.info("%s: %s", collector.name, problem)
        except Exception as error:
            if (problem := str(error) or type(error).__name__) != earlier:
                log.warning("%s failed: %s", collector.name, problem)
        else:
            if problem:
                log.info("%s works again", collector.name)
            problem = None
        # On the wall clock's beat, so that the two ends of a cable count the same packets.
        if stop.wait(collector.interval_s - time.time() % collector.interval_s):
            return
