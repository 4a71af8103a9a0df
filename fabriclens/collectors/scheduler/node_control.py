"""What draining needs of a scheduler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class NodeState:
    state: str
    """In the scheduler's words."""
    reason: str
    """As it was given, without what the scheduler has added."""
    since: float | None
    """When the reason was last changed."""
    is_drained: bool
    takes_no_jobs: bool
    is_rebooting: bool = False


@dataclass(frozen=True)
class Wording:
    scheduler: str
    drained: str
    resumed: str


class NodeControl(Protocol):
    @property
    def wording(self) -> Wording: ...

    def states(self, names: Sequence[str] | None = None) -> dict[str, NodeState]:
        """Of those of these that it knows, or of all."""

    def booted(self, name: str) -> float | None: ...

    def has_rebooted(self, name: str, drained_at: float | None) -> bool: ...

    def drain(self, name: str, reason: str) -> bool:
        """False, with nothing changed, if the node takes no jobs by now."""

    def undrain(self, name: str, reason: str) -> bool:
        """False, with nothing changed, if the node is no longer drained for just this reason."""
