"""What is usual among the nodes of one kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from fabriclens.correlator.views.topology_report import is_usual


def family(host: str) -> str:
    """gpu001 and gpu212 are taken to be built alike, and login1 otherwise."""
    return re.sub(r"\d+", "#", host)


def usual_values(values: Iterable[tuple[Hashable, float | None]]) -> dict[Hashable, float]:
    """By group, the value that most share. Small and mixed groups have none."""
    groups: dict[Hashable, Counter[float]] = defaultdict(Counter)
    for group, value in values:
        groups[group].update([] if value is None else [value])
    return {
        group: value
        for group, counts in groups.items()
        for value, count in counts.most_common(1)
        if is_usual(count, counts.total())
    }


def lacks_some(count: int, usual: float | None) -> bool:
    """With half or fewer, it is more likely another build."""
    return usual is not None and usual / 2 < count < usual
