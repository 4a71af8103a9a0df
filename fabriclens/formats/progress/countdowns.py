"""A time to go, which gives the mean pace of a log that has no other times."""

import itertools
from collections.abc import Sequence

from fabriclens.formats.progress.fields import Field
from fabriclens.formats.progress.spellings import Role
from fabriclens.formats.progress.step_counters import Column, CountedReport, known, rises_and_falls

MIN_FALLS = 5  # an estimate wavers, so a few falls show no pace
MIN_FALLS_PER_RISE, MIN_SHRINKAGE = 4, 3  # what is named like a clock must fall this often, and this far
WILD_SHARE = 0.25  # the first estimates are far off


def counts_down(field: Field, values: Column, rows: Sequence[CountedReport]) -> bool:
    if field.role is not Role.CLOCK:
        return field.role is Role.REMAINING_TIME
    rises, falls = rises_and_falls((a, b) for a, b, _ in _moves(values, rows))
    shrinks = MIN_SHRINKAGE * min(known(values)) < max(known(values))
    return falls > max(MIN_FALLS, MIN_FALLS_PER_RISE * rises) and shrinks


def mean_step_s(values: Column, rows: Sequence[CountedReport]) -> float:
    """0 where there are too few estimates."""
    moves = _moves(values, rows)
    later = moves[int(len(moves) * WILD_SHARE) :]
    return sum(a - b for a, b, _ in later) / sum(n for *_, n in later) if len(later) >= MIN_FALLS else 0


def _moves(values: Column, rows: Sequence[CountedReport]) -> list[tuple[float, float, int]]:
    """Each estimate, the next of its epoch, and the steps between them."""
    return [
        (a, b, row.advanced)
        for (a, b), row in zip(itertools.pairwise(values), rows[1:], strict=True)
        if a is not None and b is not None and row.advanced and not row.new_epoch
    ]
