"""Who is asking."""

import ipaddress
from collections.abc import Set
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from fabriclens.model.errors import DeniedError
from fabriclens.model.names import short_name
from fabriclens.model.shape import Shape
from fabriclens.model.units import ANOTHER_JOB as ANOTHER_JOB

Role = Literal["agent", "user", "operator"]
OPERATORS: frozenset[Role] = frozenset({"operator"})
PEOPLE: frozenset[Role] = OPERATORS | {"user"}
SENDERS: frozenset[Role] = OPERATORS | {"agent"}
# In a MUNGE credential, so that one made for another service is no good here.
MUNGE_PAYLOAD = "fabriclens"
MUNGE_TIMEOUT_S = 10  # its daemon is on the same machine
# Marks a request of old records, which a busy server may put off.
BACKLOG_HEADER = "Fabriclens-Backlog"


@dataclass(frozen=True)
class Node:
    cluster: str
    name: str

    def is_called(self, name: str) -> bool:
        return name == self.name or short_name(name).casefold() == short_name(self.name).casefold()


@dataclass(frozen=True)
class Caller:
    role: Role
    name: str | None = None
    uid: int | None = None
    way: str = ""
    """How they proved it: "munge", "proxy", or a token's fingerprint. A session lasts no longer than that."""
    session: str | None = None
    node: Node | None = None
    """An agent without one is `collect`, which speaks for the scheduler and the switches."""


OPERATOR = Caller("operator")


def require_role(caller: Caller, roles: Set[Role]) -> None:
    if caller.role in roles:
        return
    if caller.role == "agent":
        raise DeniedError("an agent's token may only send records, and ask about nodes")
    raise DeniedError("only operators may do this; a user can ask about their own jobs")


@dataclass(frozen=True)
class Credentials:
    """A client's. Without a token it offers MUNGE, if the server takes that."""

    token: str = field(default="", repr=False)
    ca_file: Path | None = None
    munge_socket: Path | None = None
    plain_http: bool = False
    """Whether they may cross a network without TLS."""


def is_loopback(host: str) -> bool:
    """By the name alone: what DNS says of a name can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Serial(Shape):
    """Of a link or a session."""

    serial: str = Field(max_length=64)
    spend_until: float | None = Field(default=None, ge=0, le=1e11, description="Without it, only a question.")


class SerialState(Shape):
    was_spent: bool


class Login(Shape):
    path: str = Field(description="Open this on the server to be signed in to the dashboard.")
    url: str | None = Field(default=None, description="The same under alerts.dashboard_url, if that is set.")
    until: datetime
    user: str | None
    role: Role
