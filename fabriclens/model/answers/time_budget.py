"""What a job's time went to. Time lost to a measured cause goes by that cause's name."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from fabriclens.model.causes import cause_in_words

MIN_PART_S, MIN_NOT_SEEN_S = 1e-3, 0.02  # Less is left over from rounding to milliseconds.
Budget = dict[str, float]


class Spent(StrEnum):
    """In the order in which they are shown."""

    STARTUP = "startup"
    STEPS = "steps"
    COMPUTE = "compute"
    COMMUNICATION = "exposed_communication"
    IDLE = "idle"
    EVALUATION = "evaluation"
    CHECKPOINTS = "checkpoints"
    EVALUATION_AND_CHECKPOINTS = "evaluation_and_checkpoints"
    EPOCH_CHANGES = "epoch_changes"
    OTHER_WORK = "other_work"
    REGULAR_PAUSES = "regular_pauses"
    SHUTDOWN = "after_last_step"
    BETWEEN_RUNS = "between_runs"
    NOT_SEEN = "not_seen"
    DATA_LOADING = "data_loading"
    SLOW_CHECKPOINTS = "slow_checkpoints"
    SLOWDOWN = "slowdown"
    STALLS = "stalls"
    SPIKES = "spikes"
    DOWNTIME = "downtime"
    REPEATED_STEPS = "repeated_steps"
    HANG = "hang"


_ORDER: list[str] = list(Spent)
_WORDS: dict[str, str] = {
    Spent.STARTUP: "start-up",
    Spent.REPEATED_STEPS: "steps done again",
    "unexplained": "slowdown",
}


def in_words(name: str) -> str:
    return _WORDS.get(name) or (name.replace("_", " ") if name in _ORDER else cause_in_words(name))


def is_lost(name: str) -> bool:
    return name not in _ORDER[: _ORDER.index(Spent.DATA_LOADING)]


def settled(budgets: Iterable[Budget], total_s: float) -> Budget:
    """Their sum, made to add up to the total: what they leave was not seen, and an overlap is shared out."""
    parts: Budget = defaultdict(float)
    for name, seconds in (part for budget in budgets for part in budget.items()):
        parts[name] += max(0.0, seconds)
    scale = min(1.0, total_s / (sum(parts.values()) or 1))
    kept = {
        str(name): round(seconds * scale, 3)
        for name, seconds in parts.items()
        if seconds * scale >= MIN_PART_S
    }
    left = total_s - sum(kept.values())
    rest = Spent.NOT_SEEN.value if left >= MIN_NOT_SEEN_S or not kept else max(kept, key=kept.__getitem__)
    kept[rest] = round(kept.get(rest, 0) + left, 3)
    return dict(
        sorted(kept.items(), key=lambda part: _ORDER.index(part[0]) if part[0] in _ORDER else len(_ORDER))
    )
