"""What all destinations share. A URL is a secret: no error names it."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import httpx

from fabriclens.alerts.models import Message
from fabriclens.config.alerts import DestinationConfig
from fabriclens.config.fabric import revealed
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.alerts import HitJob, Incident
from fabriclens.model.errors import BadInputError

MAX_VICTIMS, MAX_NAME = 10, 80


@dataclass(frozen=True)
class Post:
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


class Destination(ABC):
    refusals: ClassVar[frozenset[int]] = frozenset({400, 413, 422})
    """Statuses after which the same message is not tried again."""
    gone: ClassVar[frozenset[int]] = frozenset()
    """Statuses that ask for no more messages."""
    gap_s: ClassVar[float] = 0
    throttled_s: ClassVar[float] = 5
    """The least wait after a 429 that names none."""
    repeat_s: ClassVar[float | None] = None
    """How often it must hear of an open incident."""
    default_url: ClassVar[str] = ""

    def __init__(self, config: DestinationConfig) -> None:
        self.config, self.name = config, config.label
        try:
            self.url = httpx.URL(self.secret("url") or self.default_url)
        except httpx.InvalidURL:
            self.url = httpx.URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise self.bad("url must start with http:// or https:// and name a host")

    @property
    def fingerprint(self) -> str:
        """The same under any name. A slow hash, as a URL may hold a password."""
        address = f"{self.url} {self.secret('routing_key')}".encode()
        return hashlib.pbkdf2_hmac("sha256", address, self.config.type.encode(), 50_000).hex()

    def secret(self, key: str) -> str:
        return revealed(getattr(self.config, key), f"destination {self.name}: {key}")

    def bad(self, reason: str) -> BadInputError:
        return BadInputError(f"destination {self.name}: {reason}")

    @abstractmethod
    def post(self, message: Message, now: float) -> Post: ...


def details(incident: Incident) -> dict[str, str]:
    """For people: one line each, by its label."""
    victims = [_victim(victim) for victim in incident.victims]
    named = [job for job in incident.aggressors if job != ANOTHER_JOB]
    unnamed = ANOTHER_JOB if ANOTHER_JOB in incident.aggressors else ""
    bursts = f", in {incident.bursts} bursts" if incident.bursts > 1 else ""
    lines = {
        "since": f"{incident.start:%Y-%m-%d %H:%M:%S} UTC{bursts}",
        "victims": units.listing(victims, MAX_VICTIMS),
        "aggressors": " and ".join(filter(None, (units.jobs(named) if named else "", unnamed))),
        "evidence": "; ".join(incident.evidence),
        "confidence": incident.confidence or "",
        "action": incident.action,
    }
    return {label: units.shortened(units.printable(text), 2000) for label, text in lines.items() if text}


def headline(incident: Incident) -> str:
    return units.shortened(units.printable(incident.summary), 1000)


def _victim(victim: HitJob) -> str:
    known = ", ".join(units.shortened(text, MAX_NAME) for text in (victim.name, victim.user) if text)
    lost = "" if victim.lost_s is None else f" lost {units.duration(victim.lost_s)}"
    return f"job {victim.job}" + (f" ({known})" if known else "") + lost
