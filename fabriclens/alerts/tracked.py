"""What is remembered of an incident, and what is said of it."""

from typing import Literal

from pydantic import BaseModel

from fabriclens.model.alerts import Incident, Severity
from fabriclens.model.reports import Episode
from fabriclens.model.verdict import Location

Event = Literal["opened", "updated", "resolved"]


class Told(BaseModel):
    """What a destination was last told. Alertmanager knows an alert by these."""

    cause: str
    severity: Severity
    location: Location | None

    @classmethod
    def of(cls, incident: Incident) -> "Told":
        return cls(cause=incident.cause, severity=incident.severity, location=incident.location)


class Tracked(BaseModel):
    incident: Incident
    roots: list[str]
    episodes: list[Episode]
    down: list[str] = []
    """Devices that lost their links."""
    mass: bool = False
    longest_pause_s: float = 0
    told: dict[str, Told] = {}


class Message(BaseModel):
    id: str
    destination: str
    event: Event
    incident: Incident
    told: Told
    before: Told | None = None
    """Of an update."""
