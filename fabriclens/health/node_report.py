"""What the checks have found out about one node."""

import re
from dataclasses import dataclass, field

from fabriclens.model import units
from fabriclens.model.answers.nodes import (
    NodeHealth,
    NodeProblem,
    NodeProblemKind,
    NodeStatus,
    Severity,
    worst,
)
from fabriclens.model.times import moment

# Both must have passed, so that neither a late sample nor a slow poller makes a node unknown.
SILENT_AFTER_S, SILENT_AFTER_POLLS = 60, 3


def is_fresh(ts: float, interval_s: float, now: float) -> bool:
    return now - ts <= max(SILENT_AFTER_S, SILENT_AFTER_POLLS * interval_s)


def check_name(kind: NodeProblemKind, component: str = "", way: str = "") -> str:
    """It is kept in Slurm's reason for a drain, to be read back."""
    return re.sub(r"[^\w.:/-]", "_", "/".join(filter(None, (kind, component, way))), flags=re.ASCII)


@dataclass
class NodeReport:
    links: int = 0
    gpus: int = 0
    problems: list[NodeProblem] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    """What this site does not collect. Unlike what is missing, it leaves the status alone."""
    passed: list[str] = field(default_factory=list)

    def fail(
        self,
        kind: NodeProblemKind,
        component: str,
        text: str,
        severity: Severity = "critical",
        *,
        hard: bool = False,
        way: str = "",
        at: float | None = None,
    ) -> None:
        check, when = check_name(kind, component, way), None if at is None else moment(at)
        self.problems.append(
            NodeProblem(
                kind=kind, component=component, check=check, severity=severity, hard=hard, at=when, text=text
            )
        )

    def passes(self, kind: NodeProblemKind, component: str = "", way: str = "") -> None:
        self.passed.append(check_name(kind, component, way))

    def health(self, node: str, slurm_nodes: list[str]) -> NodeHealth:
        problems = sorted(self.problems, key=lambda p: (not p.hard, p.severity != "critical"))
        base: NodeStatus = "unknown" if self.missing else "ok"
        said = [*(problem.text for problem in problems), *self.missing]
        reason = "; ".join(said[:2]) + (f"; and {len(said) - 2} more" if len(said) > 2 else "")
        return NodeHealth(
            node=node,
            slurm_nodes=slurm_nodes,
            status=worst([base, *(problem.severity for problem in problems)]),
            reason=reason or self._all_well(),
            problems=problems,
            missing=self.missing,
            passed=self.passed,
        )

    def _all_well(self) -> str:
        seen = [units.count(n, noun) for n, noun in ((self.links, "link"), (self.gpus, "GPU")) if n]
        unseen = f" (not seen: {', '.join(dict.fromkeys(self.unseen))})" if self.unseen else ""
        return f"no fault on {' and '.join(seen)}{unseen}"
