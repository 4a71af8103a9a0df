"""Wording that several causes share."""

from collections.abc import Callable

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.verdict import Basis

# Marks where a line takes its number. Braces would not do: device names may hold them.
VALUE = "\0"
_BASIS = {
    "seen": "the job's flows were seen on this link",
    "routed": "the job's traffic has no other way than this link",
    "possible": "this link is one of the job's equal-cost paths",
    None: "the job does not cross this link, but its pauses reach the job's links",
}


def against_usual(
    window: StepWindow, during: Mask, wording: str, series: Floats, show: Callable[[float], str]
) -> list[str]:
    """One line, such as "link at 99% (usually 52%)"; none if it was not measured or nothing happened."""
    now, usual = map(float, window.contrast(series, during))
    if not np.isfinite(now) or (now == 0 and not usual > 0):
        return []
    return [wording.replace(VALUE, show(now)) + (f" (usually {show(usual)})" if np.isfinite(usual) else "")]


def exposure_evidence(basis: Basis | None) -> str:
    return _BASIS[basis]


def exposure_doubts(basis: Basis | None) -> list[str]:
    if basis != "possible":
        return []
    return ["Which equal-cost link the job used is inferred; sFlow or the switches' routes would show it."]
