"""One look at a cluster: bring its incidents up to date, and queue what is to be said."""

import logging

from fabriclens.alerts.cluster_state import ClusterState
from fabriclens.alerts.destinations import TYPES
from fabriclens.alerts.heartbeats import Heartbeats
from fabriclens.alerts.incidents import advance, memory_s
from fabriclens.alerts.routing import announce
from fabriclens.alerts.state import AlertState
from fabriclens.config.alerts import AlertsConfig
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.model.answers.alerts import TELEMETRY_LOST
from fabriclens.model.units import printable
from fabriclens.store.change_log import read_buckets
from fabriclens.store.engines.base import Engine

log = logging.getLogger(__name__)


class AlertEvaluator:
    def __init__(self, engine: Engine, alert_state: AlertState, config: AlertsConfig) -> None:
        self._engine, self._alert_state, self._config = engine, alert_state, config
        self._heartbeats: dict[str, Heartbeats] = {}
        self._fingerprints = {d.label: TYPES[d.type](d).fingerprint for d in config.destinations}

    def evaluate(self, name: str, now: float) -> None:
        """The cluster's episodes must be up to date."""
        self._alert_state.follow_destinations(self._fingerprints)
        since = max(0, now - memory_s(self._config))
        known = self._alert_state.tracked(since, name)
        if name not in self._heartbeats:
            if not known and not read_buckets(self._engine, name, since, now):
                return
            silent = [
                (episode.location.device, episode.start.timestamp())
                for tracked in known
                for episode in tracked.episodes
                if episode.cause == TELEMETRY_LOST and episode.location and episode.location.device
            ]
            self._heartbeats[name] = Heartbeats(self._config.silent_after_s, silent)
        cluster_state = ClusterState(ClusterSnapshot(self._engine, name, since, now), self._heartbeats[name])
        advanced, silences = advance(known, cluster_state, self._config), self._alert_state.silences(now)
        messages = [m for tracked in advanced for m in announce(tracked, self._config.destinations, silences)]
        before = {tracked.incident.id: tracked for tracked in known}
        self._alert_state.record([t for t in advanced if t != before.get(t.incident.id)], messages)
        for incident in (tracked.incident for tracked in advanced):
            if incident.severity != "info" and (incident.resolved or incident.id not in before):
                state = "resolved" if incident.resolved else "opened"
                log.info("incident %s %s: %s", incident.id, state, printable(incident.summary))
