"""Who waits for whom in a hang. The cause is a rank that others wait for, and that waits for nobody."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fabriclens.correlator.thresholds import FEW_RANKS_SHARE
from fabriclens.model import units
from fabriclens.model.ranges import unfold
from fabriclens.store.queries.rank_states import RankState

# A broadcast's sender, or gloo after a time-out, may finish this many collectives that others never began.
MAX_AHEAD_COLLECTIVES = 4
_BEST_SOURCES_FIRST = ("flight-recorder", "ras", "watchdog")

Operation = tuple[str, int | None]
"""A communicator and a number in it."""


@dataclass(frozen=True)
class StuckRanks:
    ranks: list[int]
    """Those that cause the hang; none where that cannot be told."""
    evidence: list[str]
    doubts: list[str] = field(default_factory=list)


def find_standstill(states: Sequence[RankState], known_ranks: Iterable[int]) -> StuckRanks | None:
    """From the source that tells most. None if the ranks are not shown to be waiting."""
    size = max((*known_ranks, *(state.rank for state in states)), default=-1) + 1
    by_source = defaultdict(list)
    for state in states:
        by_source[state.source].append(state)
    order = [*_BEST_SOURCES_FIRST, *sorted(by_source.keys() - set(_BEST_SOURCES_FIRST))]
    found = filter(None, (_Waits(by_source[source], size).judge() for source in order if source in by_source))
    best = min(found, key=lambda answer: (not answer.ranks, len(answer.doubts)), default=None)
    if not best:
        return None
    last_words = dict.fromkeys(
        f"rank {state.rank} reported: {state.text}"
        for state in states
        if state.text and state.state == "outside" and state.rank in best.ranks[:3]
    )
    return StuckRanks(best.ranks, [*best.evidence, *last_words], best.doubts)


class _Waits:
    def __init__(self, states: list[RankState], size: int) -> None:
        self._states = states
        self._members = {text: frozenset(unfold(text)) for text in {state.members for state in states}}
        self._world = frozenset(range(size)).union(*self._members.values())
        self._heard = {state.rank for state in states}
        self._counts = {(state.rank, state.communicator): state for state in states}
        self._inside: dict[Operation, list[RankState]] = defaultdict(list)
        for state in (state for state in states if state.state == "waiting"):
            self._inside[state.communicator, state.sequence].append(state)
        self._waiting = {state.rank for inside in self._inside.values() for state in inside}

    def judge(self) -> StuckRanks | None:
        if gone := [state for state in self._states if state.state == "unresponsive"]:
            lines = [f"rank {state.rank} does not answer NCCL's RAS ({state.text})" for state in gone[:4]]
            ranks = sorted({state.rank for state in gone})
            return StuckRanks(
                ranks, lines, ["A rank also falls silent when its host is cut off, or very busy."]
            )
        if not self._simultaneous():
            return None
        return self._from_waits() if self._inside else self._from_counts()

    def _simultaneous(self) -> bool:
        """Dumps of a job that still runs are taken at different moments, and show no hang."""
        least_launched: dict[str, int] = {}
        for state in self._states:
            if state.launched is not None:
                least_launched[state.communicator] = min(
                    least_launched.get(state.communicator, state.launched), state.launched
                )
        return all(
            state.completed <= least_launched.get(state.communicator, state.completed) + MAX_AHEAD_COLLECTIVES
            for state in self._states
            if state.completed is not None
        )

    def _awaited(self, operation: Operation) -> frozenset[int]:
        inside, (communicator, number) = self._inside[operation], operation
        if not (members := self._members[inside[0].members]):
            return self._world - self._waiting
        return frozenset(
            rank
            for rank in members - {state.rank for state in inside}
            if number is None
            or (counts := self._counts.get((rank, communicator))) is None
            or (counts.completed or 0) < number
        )

    def _from_waits(self) -> StuckRanks | None:
        awaited = {operation: self._awaited(operation) for operation in self._inside}
        wanted = frozenset().union(*awaited.values())
        held_up = {state.rank for op, ranks in awaited.items() if ranks for state in self._inside[op]}
        if not wanted and 2 * len(self._waiting) < len(self._world):
            # A few ranks were dumped a moment before they finished, and nobody waits for them.
            return None
        roots = (wanted & self._heard) - held_up
        silent, doubts = wanted - self._heard, []
        knows_members = any(self._members.values())
        if not knows_members:
            # A watchdog's silence is all that there is to go by.
            roots = wanted if self._few(wanted) else frozenset()
            doubts.append(
                "The ranks are named because they alone did not time out; "
                "flight recorder dumps would confirm it."
            )
        elif silent and not roots and self._few(silent):
            roots = silent
            doubts.append("The ranks are named because the others wait for them and they left no report.")
        elif silent:
            doubts.append(
                f"There is no report of {units.ranks(sorted(silent))}, which may be the cause or wait too."
            )
        elif not roots and wanted:
            roots = self._odd_ones_out(awaited)
            doubts.append(
                "The ranks wait for each other in a circle, "
                "as when they call collectives in different orders."
            )
        mostly_silent = knows_members and len(silent) > len(self._heard)
        if not roots or 2 * len(roots) > len(self._world) or mostly_silent:
            unclear = "No rank stands out; flight recorder dumps of every rank would show more."
            doubts = doubts[-1:] if knows_members and silent else [unclear]
            return StuckRanks([], self._describe(list(self._inside)[:3]), doubts)
        return StuckRanks(sorted(roots), self._evidence(roots, awaited), doubts)

    def _few(self, ranks: Iterable[int]) -> bool:
        return len(set(ranks)) <= max(1, FEW_RANKS_SHARE * len(self._world))

    def _odd_ones_out(self, awaited: dict[Operation, frozenset[int]]) -> frozenset[int]:
        """Those awaited by the largest group, if they are fewer than it."""
        largest = max(self._inside, key=lambda operation: len(self._inside[operation]))
        return awaited[largest] if len(awaited[largest]) < len(self._inside[largest]) else frozenset()

    def _evidence(self, roots: frozenset[int], awaited: dict[Operation, frozenset[int]]) -> list[str]:
        lines = []
        if outside := sorted((roots & self._heard) - self._waiting):
            lines.append(f"{units.ranks(outside)} stopped outside the collectives, and never joined the next")
        if silent := sorted(roots - self._heard):
            lines.append(f"{units.ranks(silent)} reported nothing")
        own = [op for op, inside in self._inside.items() if any(state.rank in roots for state in inside)]
        lines += [
            f"{line}, which needs no other rank; its GPU or NIC never finished"
            for line in self._describe(own[:3])
        ]
        direct = sorted((op for op in awaited if awaited[op] & roots), key=lambda op: -len(self._inside[op]))
        lines += self._describe(direct[:2])
        described = {state.rank for op in direct[:2] for state in self._inside[op]}
        if others := sorted(self._waiting - roots - described):
            lines.append(f"{units.ranks(others)} only wait in turn")
        return lines

    def _describe(self, operations: list[Operation]) -> list[str]:
        lines = []
        for operation in operations:
            first = (inside := self._inside[operation])[0]
            what = (first.op or "a collective") + ("" if first.sequence is None else f" {first.sequence}")
            group = f" of {first.text or 'group ' + first.communicator}" if first.communicator else ""
            waited = max(state.waited_s or 0 for state in inside)
            lines.append(
                f"{units.ranks([state.rank for state in inside])} waited in {what}{group}"
                + (f" for {units.duration(waited)}" if waited else "")
            )
        return lines

    def _from_counts(self) -> StuckRanks | None:
        """Gloo counts a collective that timed out as completed, so nobody is seen waiting."""
        launched: dict[str, dict[int, int]] = defaultdict(dict)
        for state in (state for state in self._states if state.launched is not None):
            launched[state.communicator][state.rank] = state.launched or 0
        for communicator, counts in launched.items():
            furthest = max(counts.values())
            behind = sorted(rank for rank, number in counts.items() if number < furthest)
            if behind and self._few(behind):
                line = (
                    f"{units.ranks(behind)} last began collective {counts[behind[0]]} of group "
                    f"{communicator} (the others: {furthest})"
                )
                return StuckRanks(
                    behind, [line], ["No rank is seen waiting; the dumps may be of a job that still runs."]
                )
        return None
