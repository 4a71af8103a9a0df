"""Drain the nodes that counters prove faulty, and bring back those of them that are proven well."""

import math
import re
from collections.abc import Iterator

from fabriclens.collectors.scheduler.nodes import NodeState, SlurmNodes, in_slurms_spelling
from fabriclens.model import units
from fabriclens.model.answers.nodes import DrainAction, NodeHealth, NodeProblem, Nodes, Outcome
from fabriclens.model.names import short_name

# The reason is the only memory: whoever replaces it takes the node over.
_OUR_REASON = re.compile(r"fabriclens: .* \[([^\s\[\]]+)\]")
MAX_REASON_CHARACTERS = 160


def _action(node: str, slurm_node: str, outcome: Outcome, text: str) -> DrainAction:
    return DrainAction(node=node, slurm_node=slurm_node, outcome=outcome, text=text)


def _failed_check(state: NodeState) -> str | None:
    """If we drained the node."""
    ours = _OUR_REASON.fullmatch(state.reason)
    return ours[1] if ours and state.is_drained else None


def _reason(problem: NodeProblem) -> str:
    text = units.shortened(re.sub(r"[\"'|]", "", units.printable(problem.text)), MAX_REASON_CHARACTERS)
    return f"fabriclens: {text} [{problem.check}]"


class Drainer:
    def __init__(self, slurm: SlurmNodes, answer: Nodes, share: float) -> None:
        self._slurm, self._answer, self._share = slurm, answer, share

    def act(self, *, resume: bool = True) -> Iterator[DrainAction]:
        """Without `resume`, Slurm is not called at all unless a node is faulty."""
        nodes = {name: node for node in self._answer.nodes for name in node.names}
        faulty = [name for name in self._answer.drainable if name in nodes]
        if not faulty and not resume:
            return
        states = self._slurm.states(None if faulty else [*nodes, *map(short_name, nodes)])
        spelled = in_slurms_spelling([*nodes, *self._answer.drainable], states)
        resumed = set()
        for name in nodes if resume else ():
            if name not in faulty and name in spelled and (check := _failed_check(states[spelled[name]])):
                yield (action := self._review(nodes[name], spelled[name], states[spelled[name]], check))
                resumed |= {action.slurm_node} if action.outcome == "resumed" else set()
        if faulty:
            yield from self._drain({name: nodes[name] for name in faulty}, spelled, states, resumed)

    def _review(self, node: NodeHealth, name: str, state: NodeState, check: str) -> DrainAction:
        if obstacle := self._obstacle(node, name, state, check):
            return _action(node.node, name, "kept", f"stays drained {obstacle}")
        self._slurm.undrain(name)
        return _action(node.node, name, "resumed", "resumed")

    def _obstacle(self, node: NodeHealth, name: str, state: NodeState, check: str) -> str | None:
        kind, _, component = check.partition("/")
        if node.missing or node.status == "critical":
            return "while its data is missing" if node.missing else "while it is critical"
        if kind == "gpu_fault":
            # A broken GPU logs nothing more while it is idle.
            if (self._slurm.booted(name) or 0) <= (state.since or math.inf):
                return "until it has been rebooted"
            return None if kind in node.passed else "until all its GPUs answer"
        if check in node.passed:
            return None
        if kind in ("link_errors", "link_loss"):
            return f"until {component.rpartition('/')[0]} has carried traffic without loss"
        return f"until {component} is seen to be well"

    def _drain(
        self,
        faulty: dict[str, NodeHealth],
        spelled: dict[str, str],
        states: dict[str, NodeState],
        resumed: set[str],
    ) -> Iterator[DrainAction]:
        most = max(1, math.floor(self._share * len(states) + 1e-9)) if self._share else 0
        room = most - sum(bool(_failed_check(state)) for name, state in states.items() if name not in resumed)
        # All nodes run this at the same moment, so each keeps to the same order.
        waiting = [
            name
            for name in self._answer.drainable
            if name in spelled and not states[spelled[name]].takes_no_jobs
        ]
        limit = f"not drained: at most {most} of {units.count(len(states), 'node')} may be"
        drained = []
        for name, node in faulty.items():
            if name not in spelled:
                yield _action(node.node, name, "left", "not drained: Slurm has no such node")
                continue
            own, state = spelled[name], states[spelled[name]]
            if _failed_check(state):
                yield _action(node.node, own, "kept", "stays drained")
            elif state.takes_no_jobs:
                yield _action(node.node, own, "left", f"is {state.state} already, and left so")
            elif not (problem := self._since_boot(node, own)):
                yield _action(node.node, own, "left", "not drained: it has been rebooted since")
            elif waiting.index(name) >= room:
                yield _action(node.node, own, "left", limit)
            else:
                self._slurm.drain(own, _reason(problem))
                drained.append(_action(node.node, own, "drained", "drained"))
        # Another run, with a newer answer, may have taken the room meanwhile.
        over = sum(map(bool, map(_failed_check, self._slurm.states().values()))) - most if drained else 0
        for _ in range(min(over, len(drained))):
            undone = drained.pop()
            self._slurm.undrain(undone.slurm_node)
            yield _action(undone.node, undone.slurm_node, "left", limit)
        yield from drained

    def _since_boot(self, node: NodeHealth, name: str) -> NodeProblem | None:
        hard = [problem for problem in node.problems if problem.hard]
        booted = self._slurm.booted(name) if any(problem.at for problem in hard) else None
        return next((p for p in hard if not (p.at and booted and p.at.timestamp() < booted)), None)
