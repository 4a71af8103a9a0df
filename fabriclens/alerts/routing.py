"""Who is to be told what, after an incident has changed."""

import uuid
from collections.abc import Sequence

from fabriclens.alerts.models import Event, LastNotified, Message, TrackedIncident
from fabriclens.config.alerts import DestinationConfig
from fabriclens.model.answers.alerts import DEVICE_DOWN, Incident, Silence, gravity


def message(
    destination: str,
    event: Event,
    incident: Incident,
    notified: LastNotified,
    before: LastNotified | None = None,
) -> Message:
    return Message(
        id=f"msg_{uuid.uuid4().hex}",
        destination=destination,
        event=event,
        incident=incident,
        told=notified,
        before=before,
    )


def announce(
    tracked: TrackedIncident, destinations: Sequence[DestinationConfig], silences: Sequence[Silence]
) -> list[Message]:
    """Notes in `tracked` what was told. Whoever heard of an incident hears of its end, silenced or not."""
    incident = tracked.incident
    if incident.resolved:
        return [message(name, "resolved", incident, notified) for name, notified in tracked.told.items()]
    if tracked.is_silenced(silences):
        return []
    messages, news = [], LastNotified.of(incident)
    for destination in destinations:
        before = tracked.told.get(destination.label)
        if _is_news(news, before) if before else destination.wants(incident):
            messages.append(
                message(destination.label, "updated" if before else "opened", incident, news, before)
            )
            tracked.told = tracked.told | {destination.label: news}
    return messages


def _is_news(news: LastNotified, before: LastNotified) -> bool:
    placed = news.cause == before.cause and bool(news.location) and not before.location
    return (
        gravity(news.severity) > gravity(before.severity)
        or (news.cause == DEVICE_DOWN and (news.cause, news.location) != (before.cause, before.location))
        or (before.named_no_job and not news.named_no_job)
        or placed
    )
