"""Slack's incoming webhooks."""

import html

import orjson

from fabriclens.alerts.destinations.base import Destination, Post, details, headline
from fabriclens.alerts.models import Message
from fabriclens.model import units

MAX_LINE = 550


class Slack(Destination):
    refusals = frozenset({400, 403, 404, 410})
    gap_s = 1

    def post(self, message: Message, now: float) -> Post:
        incident = message.incident
        if message.event == "resolved":
            lines = [f"Resolved: {headline(incident)}", incident.resolution or ""]
        else:
            lines = [f"{incident.severity.capitalize()}: {headline(incident)}"]
            lines += [f"{label.capitalize()}: {text}" for label, text in details(incident).items()]
        lines.append(units.printable(f"Incident {incident.id} in cluster {incident.cluster}"))
        # Unescaped, a job named <!channel> would notify everyone.
        text = html.escape(
            "\n".join([*(units.shortened(line, MAX_LINE) for line in lines), incident.link]), quote=False
        )
        # Slack makes a link of any address, and would show the picture behind one in a job's name.
        plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return Post(orjson.dumps({"text": text, **plain}))
