"""A server's own work: detect episodes, follow incidents, deliver alerts, and thin old data."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fabriclens.alerts.delivery import DeliveryWorker
from fabriclens.alerts.destinations import TYPES
from fabriclens.alerts.evaluator import AlertEvaluator
from fabriclens.config.alerts import AlertsConfig
from fabriclens.config.serve import RetentionConfig
from fabriclens.model.errors import FabriclensError
from fabriclens.service.backend import LocalBackend
from fabriclens.store.migrations import migrate
from fabriclens.store.retention import Retention

log = logging.getLogger(__name__)

HOUSEKEEPING_EVERY_S = 300


@contextmanager
def working(
    backend: LocalBackend, interval_s: float, alerts: AlertsConfig, retention: RetentionConfig | None = None
) -> Iterator[None]:
    workers = [
        DeliveryWorker(TYPES[config.type](config), backend.alert_state) for config in alerts.destinations
    ]
    evaluator, stop = AlertEvaluator(backend.engine, backend.alert_state, alerts), threading.Event()

    def evaluate(cluster: str, now: float) -> None:
        try:
            evaluator.evaluate(cluster, now)
        except FabriclensError as error:
            log.warning("incidents could not be brought up to date: %s", error)
        except Exception:
            # Odd data must not end alerting for good.
            log.exception("incidents of cluster %r could not be brought up to date", cluster)

    threads = [threading.Thread(target=backend.detection.run_until, args=(stop, interval_s, evaluate))]
    threads += [threading.Thread(target=worker.run_until, args=(stop,)) for worker in workers]
    if retention:
        threads.append(threading.Thread(target=_keep_house, args=(backend, retention, stop)))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def _keep_house(backend: LocalBackend, config: RetentionConfig, stop: threading.Event) -> None:
    while not stop.wait(HOUSEKEEPING_EVERY_S):
        try:
            # For a server of the cluster that was down at the start, or a disk that was full.
            migrate(backend.engine)
            Retention(backend.engine, stop).apply(config.raw_days, config.rollup_days, time.time())
        except FabriclensError as error:
            log.warning("old data could not be thinned, and will be tried again: %s", error)
        except Exception:
            log.exception("old data could not be thinned, and will be tried again")
