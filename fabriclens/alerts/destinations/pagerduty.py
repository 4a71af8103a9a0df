"""PagerDuty's Events API v2."""

from typing import Any

import orjson

from fabriclens.alerts.destinations.base import Destination, Post, details, headline
from fabriclens.alerts.models import Message
from fabriclens.config.alerts import DestinationConfig
from fabriclens.model.units import printable


class PagerDuty(Destination):
    default_url = "https://events.pagerduty.com/v2/enqueue"
    throttled_s = 120

    def __init__(self, config: DestinationConfig) -> None:
        super().__init__(config)
        self._routing_key = self.secret("routing_key")
        if len(self._routing_key) != 32:
            raise self.bad("routing_key must be the 32 characters of an Events v2 integration key")

    def post(self, message: Message, now: float) -> Post:
        incident, place = message.incident, message.incident.location
        event: dict[str, Any] = {
            "routing_key": self._routing_key,
            "dedup_key": f"fabriclens-{incident.id}",
            "event_action": "resolve" if message.event == "resolved" else "trigger",
        }
        if message.event != "resolved":
            event["payload"] = {
                "summary": headline(incident),
                "source": printable((place and place.device) or incident.cluster),
                "severity": incident.severity,
                "timestamp": incident.start,
                "group": printable(incident.cluster),
                "class": incident.cause,
                "custom_details": details(incident),
            } | ({"component": printable(str(place))} if place else {})
            event["links"] = [{"href": incident.link, "text": "Open in fabriclens"}]
        return Post(orjson.dumps(event))
