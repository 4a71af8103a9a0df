"""Slurm's nodes: their states, and draining them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from fabriclens.collectors.scheduler.node_control import NodeState, Wording
from fabriclens.formats.slurm.host_lists import fold_hosts
from fabriclens.model.names import short_name

# The short form of the state gives one word, and so hides a drain behind "reboot" or "inval".
_FORMAT = "--Format=NodeList:|,StateComplete:|,TimeStamp:|,Reason:"
_REBOOTING = {"reboot_requested", "reboot_issued"}
_OUT_OF_SERVICE = {"drain", "down", "fail", "invalid_reg", "future", *_REBOOTING}
# slurmctld appends these to a reason, and sets its time anew.
_APPENDED = re.compile(r"( : (reboot issued|reboot timed out|Not responding))+$")


def _node_state(state: str, since: str, reason: str) -> NodeState:
    flags = set(state.split("+"))
    return NodeState(
        state,
        _APPENDED.sub("", reason.strip()),
        float(since) if since.isdecimal() else None,
        is_drained="drain" in flags,
        takes_no_jobs=bool(flags & _OUT_OF_SERVICE),
        is_rebooting=bool(flags & _REBOOTING),
    )


class SlurmNodes:
    """Slurm has no conditional update, so each change looks at the node once more just before."""

    wording = Wording("Slurm", "drained", "resumed")

    def __init__(self, run: Callable[[Sequence[str]], str]) -> None:
        self._run = run

    def states(self, names: Sequence[str] | None = None) -> dict[str, NodeState]:
        chosen = [] if names is None else [f"--nodes={fold_hosts(names)}"]
        if chosen == ["--nodes="]:
            return {}
        listing = self._run(["sinfo", "--all", "--local", "--noheader", "--Node", _FORMAT, *chosen])
        rows = (line.split("|", 3) for line in listing.splitlines() if line.count("|") >= 3)
        return {name: _node_state(state.lower(), since, reason) for name, state, since, reason in rows}

    def booted(self, name: str) -> float | None:
        found = re.search(r"\bBootTime=(\d+)\s", self._run(["scontrol", "--oneliner", "show", "node", name]))
        return float(found[1]) if found else None

    def has_rebooted(self, name: str, drained_at: float | None) -> bool:
        return (self.booted(name) or 0) > (drained_at or math.inf)

    def drain(self, name: str, reason: str) -> bool:
        if not (state := self.states([name]).get(name)) or state.takes_no_jobs:
            return False
        self._run(["scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}"])
        return True

    def undrain(self, name: str, reason: str) -> bool:
        """Unlike RESUME, this leaves a node that is also down as it is."""
        if not (state := self.states([name]).get(name)) or not state.is_drained or state.reason != reason:
            return False
        self._run(["scontrol", "update", f"NodeName={name}", "State=UNDRAIN"])
        return True


def in_slurms_spelling(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For those that Slurm knows, also without their domain."""
    exact = set(known)
    return {name: spelled for name in names for spelled in (short_name(name), name) if spelled in exact}
