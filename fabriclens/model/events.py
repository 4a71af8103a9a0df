"""What a device logged: an Xid, a link that fell, and the like."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    ts: float
    device: str
    kind: str
    component: str
    code: str
    text: str
