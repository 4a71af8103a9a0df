"""A server's own work: detect episodes, follow incidents, and deliver alerts."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fabriclens.alerts.delivery import Courier
from fabriclens.alerts.destinations import TYPES
from fabriclens.alerts.watch import Watch
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.errors import FabriclensError
from fabriclens.service.lens import Lens

log = logging.getLogger(__name__)


@contextmanager
def working(lens: Lens, interval_s: float, alerts: AlertsConfig) -> Iterator[None]:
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
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
