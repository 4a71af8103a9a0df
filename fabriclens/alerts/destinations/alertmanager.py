"""Alertmanager's API v2. Labels are an alert's identity, so all that changes goes into annotations."""

from datetime import datetime

import orjson

from fabriclens.alerts.destinations.base import Destination, Post, details, headline
from fabriclens.alerts.models import LastNotified, Message
from fabriclens.config.alerts import DestinationConfig
from fabriclens.model.answers.alerts import Incident
from fabriclens.model.times import moment
from fabriclens.model.units import printable

PATH = "/api/v2/alerts"
# Long, so that an alert outlasts a restart of ours.
VALID_S = 6 * 3600
# Its clock may be behind ours, and an end must lie in its past.
BACKDATED_S = 1


class Alertmanager(Destination):
    repeat_s = 60

    def __init__(self, config: DestinationConfig) -> None:
        super().__init__(config)
        self.url = self.url.copy_with(path=self.url.path.rstrip("/").removesuffix(PATH) + PATH)

    def post(self, message: Message, now: float) -> Post:
        incident = message.incident
        ended = moment(min(now, incident.resolved.timestamp() if incident.resolved else now) - BACKDATED_S)
        alerts = [_alert(incident, message.told, ended if incident.resolved else moment(now + VALID_S))]
        # This end is sent only once. Alertmanager merges an alert that overlaps the one that it holds, and
        # then keeps the later end unless its own clock is past ours. One that ends as it began replaces it.
        old = _alert(incident, message.before, min(incident.start, ended)) if message.before else alerts[0]
        if old["labels"] != alerts[0]["labels"]:
            alerts.append(old)
        return Post(orjson.dumps(alerts))


def _alert(incident: Incident, notified: LastNotified, end: datetime) -> dict[str, object]:
    labels = {
        "alertname": "FabriclensIncident",
        "incident": incident.id,
        "cluster": incident.cluster,
        "cause": notified.cause,
        "severity": notified.severity,
        **(notified.location.model_dump(exclude_none=True) if notified.location else {}),
    }
    return {
        "labels": {name: printable(value) for name, value in labels.items()},
        "annotations": {"summary": headline(incident), **details(incident)},
        "startsAt": min(incident.start, end),
        "endsAt": end,
        "generatorURL": incident.link,
    }
