"""A server's own work: detect episodes, follow incidents, deliver alerts, and thin old data."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fabriclens.alerts.delivery import Courier
from fabriclens.alerts.destinations import TYPES
from fabriclens.alerts.evaluator import Watch
from fabriclens.config.alerts import AlertsConfig
from fabriclens.config.serve import RetentionConfig
from fabriclens.model.errors import FabriclensError
from fabriclens.service.backend import Lens
from fabriclens.store.migrations import migrate
from fabriclens.store.retention import Retention

log = logging.getLogger(__name__)

HOUSEKEEPING_EVERY_S = 300


@contextmanager
def working(
    lens: Lens, interval_s: float, alerts: AlertsConfig, retention: RetentionConfig | None = None
) -> Iterator[None]:
    couriers = [Courier(TYPES[config.type](config), lens.book) for config in alerts.destinations]
    watch, stop = Watch(lens.engine, lens.book, alerts), threading.Event()

    def look(cluster: str, now: float) -> None:
        try:
            watch.look(cluster, now)
        except FabriclensError as error:
            log.warning("incidents could not be brought up to date: %s", error)
        except Exception:
            # Odd data must not end alerting for good.
            log.exception("incidents of cluster %r could not be brought up to date", cluster)

    threads = [threading.Thread(target=lens.episodes.detect_until, args=(stop, interval_s, look))]
    threads += [threading.Thread(target=courier.run_until, args=(stop,)) for courier in couriers]
    if retention:
        threads.append(threading.Thread(target=_keep_house, args=(lens, retention, stop)))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _keep_house(lens: Lens, config: RetentionConfig, stop: threading.Event) -> None:
    while not stop.wait(HOUSEKEEPING_EVERY_S):
        try:
            if lens.engine.shared:
                # For a server of the cluster that was down at the start.
                migrate(lens.engine)
            Retention(lens.engine, stop).apply(config.raw_days, config.rollup_days, time.time())
        except FabriclensError as error:
            log.warning("old data could not be thinned, and will be tried again: %s", error)
        except Exception:
            log.exception("old data could not be thinned, and will be tried again")
