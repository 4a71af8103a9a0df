"""Slurm's nodes: their states, and draining them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fabriclens.formats.slurm.host_lists import fold_hosts
from fabriclens.model.names import short_name


@dataclass(frozen=True)
class NodeState:
    state: str
    reason: str
    since: float | None
    """When the reason was given."""

    @property
    def is_drained(self) -> bool:
        return self.state.startswith("drain")

    @property
    def takes_no_jobs(self) -> bool:
        return self.is_drained or self.state.startswith(("down", "fail", "inval", "future"))


class SlurmNodes:
    def __init__(self, run: Callable[[Sequence[str]], str]) -> None:
        self._run = run

    def states(self, names: Sequence[str] | None = None) -> dict[str, NodeState]:
        """Of those of these that Slurm knows, or of all."""
        chosen = [] if names is None else [f"--nodes={fold_hosts(names)}"]
        if chosen == ["--nodes="]:
            return {}
        listing = self._run(
            ["sinfo", "--all", "--local", "--noheader", "--Node", "--format=%N|%T|%H|%E", *chosen]
        )
        rows = (line.split("|", 3) for line in listing.splitlines() if line.count("|") >= 3)
        return {
            name: NodeState(state.lower(), reason.strip(), float(since) if since.isdecimal() else None)
            for name, state, since, reason in rows
        }

    def booted(self, name: str) -> float | None:
        found = re.search(r"\bBootTime=(\d+)\s", self._run(["scontrol", "--oneliner", "show", "node", name]))
        return float(found[1]) if found else None

    def drain(self, name: str, reason: str) -> None:
        self._run(["scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}"])

    def undrain(self, name: str) -> None:
        """Unlike RESUME, this leaves a node that is also down as it is."""
        self._run(["scontrol", "update", f"NodeName={name}", "State=UNDRAIN"])


def in_slurms_spelling(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For those that Slurm knows, also without their domain."""
    exact = set(known)
    return {name: spelled for name in names for spelled in (short_name(name), name) if spelled in exact}
