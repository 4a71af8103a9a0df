"""How sure a finding is: from its tests, its repeats, its margin over the runner-up and its doubts."""

import math
from typing import get_args

from fabriclens.correlator.causes.common.suspects import Suspect
from fabriclens.correlator.diagnosis.attribution.bursts import blur_of
from fabriclens.correlator.diagnosis.attribution.choice import AttributedSuspect
from fabriclens.correlator.diagnosis.attribution.fit import (
    RARE_COINCIDENCE,
    SURE_REPEATS,
    Fit,
    may_be_symptom,
)
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Alternative, Confidence
from fabriclens.model.causes import Cause

SURE_NOISE_CHANCE = 1e-4  # Far below the test's own level, as real noise has longer tails than its model.
# A runner-up with this share of the fit and of the strength leaves no margin.
TIED_GAIN_SHARE, TIED_STRENGTH_SHARE = 0.9, 0.97
MAX_ALTERNATIVES = 3
INTERVAL_SIGMAS = 1.96  # 95%
EDGE_SIGMA_SHARE = 1 / math.sqrt(12)  # An edge lies anywhere within its sample.
_TOLD_APART_BY = {
    "hosts": "Per-rank timings (NCCL's Inspector plugin) would show which host's ranks came late.",
    "links": "sFlow or the switches' routes would show which of the links the job used.",
    "other": "Mend one of the two, and see whether the job slows again with the other.",
}


def confidence_of(doubts: list[str]) -> Confidence:
    levels: tuple[Confidence, ...] = get_args(Confidence)
    return levels[min(len(levels) - 1, len(doubts))]


def statistical_doubts(fit: Fit, alternatives: list[Alternative]) -> list[str]:
    doubts = []
    rare = fit.coincidence is None or fit.coincidence <= RARE_COINCIDENCE
    common = fit.suspect.cause.traits.everyday or may_be_symptom(fit.suspect)
    timed = fit.sharp or not common or (fit.repeats >= SURE_REPEATS and fit.vouched)
    if fit.noise_chance > SURE_NOISE_CHANCE and fit.repeats < SURE_REPEATS:
        doubts.append("The slowdown is not far beyond the job's own noise; another like it would settle it.")
    elif not (rare and timed):
        doubts.append("Such signs come and go all day, and only their timing ties them to the slowdown.")
    if alternatives:
        doubts.append("Another explanation fits the data as well.")
    return doubts


def significance(fit: Fit) -> str:
    """A line of evidence."""
    chance = max(fit.noise_chance, fit.coincidence or 0)
    odds = "under 0.1%" if chance < 1e-3 else units.percent(chance)
    times = f"it came and went with the slowdown {fit.repeats} times; " * (fit.repeats > 1)
    return f"{times}the chance of so good a fit by accident is {odds}"


def tied_rivals(window: StepWindow, culprit: AttributedSuspect) -> list[Suspect]:
    """Other roots that the data supports as well."""
    own, found = culprit.suspect, dict[object, Suspect]()
    for rival in sorted(culprit.rivals, key=lambda fit: -fit.gain):
        other = rival.suspect
        if other.cause is own.cause:
            tied = other.strength >= TIED_STRENGTH_SHARE * own.strength and other.indirect == own.indirect
        else:
            tied = other.cause.traits.everyday and own.cause.traits.everyday and not may_be_symptom(other)
        close = culprit.fit and rival.gain >= TIED_GAIN_SHARE * culprit.fit.gain
        if tied and close and other.location and _part(window, other) != _part(window, own):
            found.setdefault(_part(window, other), other)
    return list(found.values())[:MAX_ALTERNATIVES]


def alternatives_to(window: StepWindow, culprit: AttributedSuspect) -> list[Alternative]:
    own, found = culprit.suspect, []
    for other in tied_rivals(window, culprit):
        kind = "links" if other.cause is own.cause and other.location and other.location.port else "other"
        kind = "hosts" if other.of_hosts or own.of_hosts else kind
        found.append(Alternative(cause=other.cause, location=other.location, test=_TOLD_APART_BY[kind]))
    return found


def _part(window: StepWindow, suspect: Suspect) -> object:
    """The cable, or the host."""
    place = suspect.location
    if place and place.device and place.port and suspect.cause is not Cause.PCIE_DEGRADED:
        return window.topology.cable(Port(place.device, place.port))
    return place and place.device


def lost_margin_s(window: StepWindow, fit: Fit) -> float:
    """Half the width of the interval on its lost time: from the pace's noise, and from its edges."""
    asked = fit.during & (window.grid.cover([window.focus]) > 0)
    seconds, whole_s = (float(window.judged_s[mask].sum()) for mask in (asked, fit.during))
    edge_s = EDGE_SIGMA_SHARE * blur_of(window, fit.suspect) * window.mean(fit.level, fit.during)
    of_whole = math.hypot(fit.error * whole_s, edge_s * math.sqrt(2 * fit.repeats))
    return INTERVAL_SIGMAS * of_whole * math.sqrt(seconds / whole_s)
