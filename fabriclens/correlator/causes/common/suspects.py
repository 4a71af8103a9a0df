"""Trouble that a step was exposed to. Whether it cost any time is for attribution to say."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.thresholds import OVER_ONE_SAMPLE
from fabriclens.correlator.timegrid import Span, TimeGrid, quantile, runs
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.verdict import Alternative, Location
from fabriclens.model.causes import Cause

AGREEMENT_SHARE = 0.85  # Of their time. Two sightings that share less tell different stories.
GLIMPSE_SHARE = 0.5  # Samples of less of a step's time cannot show when something came and went.
HIGH_QUANTILE, NEAR_HIGH_SHARE = 0.75, 0.4  # Far below its own high level, a signal is only its smeared edge.
PEER_QUANTILE, MIN_PEERS = 0.75, 5  # Among fewer, the quantile could be a faulty one's, so the best counts.
RAISED_SHARE = 0.45  # Of the way up from the usual level: about halfway.
SMOOTHING_READINGS, MIN_CLEARER_SHARE = (1, 2, 4, 8), 0.03  # Smoothing blurs edges, so it must gain this.
# Bursts this long, that fill this much of the stretch and this little of other time, are not noise.
BURST_READINGS, MIN_HIT_SHARE, MAX_FALSE_SHARE = 3, 0.55, 0.05
MAX_LULL_S, MAX_LULL_SHARE = 30, 0.3  # A lull that is brief beside the bursts around it ends no episode.
FILLED_SHARE = 0.75  # Nor does one inside a slowdown, if the signal is there for this much of that.


@dataclass(frozen=True)
class Explanation:
    evidence: list[str]
    action: str
    ranks: list[int] = field(default_factory=list)
    aggressors: list[str] = field(default_factory=list)
    mechanism: str | None = None
    doubts: list[str] = field(default_factory=list)
    """Each lowers the confidence by one level, and is shown as a blind spot."""
    alternatives: list[Alternative] = field(default_factory=list)
    """The places that its signs cannot tell apart."""


@dataclass(frozen=True)
class Suspect:
    cause: Cause
    location: Location | None
    active: Mask
    explain: Callable[[Mask], Explanation]
    """Called with the time that is attributed to it, and only if any is."""
    strength: float = 0
    """Decides between suspects of one cause that fit equally well."""
    severe: bool = False
    """Bad enough to be a finding where the step has no healthy time to compare with."""
    steady_share: float | None = None
    """The share of time that it then costs, where that can be worked out."""
    unseen: Mask | None = None
    """When it is not known whether it was active."""
    most_deficit: float = 1
    """The largest share of time that it could cost."""
    vouched_deficit: float = 1
    """Up to this share its signs speak for it. Beyond that, it must match the pace's edges or recur."""
    exact: tuple[Span, ...] = ()
    """When it was active, where events give that more finely than samples."""
    indirect: bool = False
    """Its signs are also symptoms of other causes, so any of those comes first."""
    stated: bool = False
    """The job itself reported it, so no timing has to vouch for it."""
    plain: bool = False
    """Of a kind that is usually circumstantial, but too marked to be everyday noise."""
    notable: bool = True
    """Worth a line under "ruled out" if it is no finding."""
    blur_s: float = 0
    """The spacing of the samples that show it, if other than that of the ports."""
    subject: str = ""
    """Tells apart suspects that share a cause and a place."""
    glimpsed: bool = False
    """Seen only briefly, as in a snapshot, so the pace cannot clear it."""
    among: float = 1
    """How many like candidates it stands for, where only those that fit best became suspects."""

    @property
    def of_hosts(self) -> bool:
        """Pressure on hosts. Unlike a queue on the job's path, nothing but its timing ties it to the job."""
        return self.cause.traits.everyday and not self.cause.traits.of_network


Rule = Callable[[StepWindow], Iterable[Suspect]]


@dataclass(frozen=True)
class Finder:
    causes: tuple[Cause, ...]
    order: int
    rule: Rule

    def __call__(self, window: StepWindow) -> list[Suspect]:
        suspects = list(self.rule(window))
        if undeclared := {suspect.cause for suspect in suspects}.difference(self.causes):
            raise TypeError(f"@finds in {self.rule.__module__} leaves out {', '.join(undeclared)}")
        return suspects


def finds(*causes: Cause, order: int) -> Callable[[Rule], Finder]:
    """Finders run from the lowest `order` up, which also settles ties between equally strong suspects."""
    return partial(Finder, causes, order)


def when_high(level: Floats, floor: float, grid: TimeGrid, judged: Mask) -> Mask:
    """When a signal stood above a floor and near its own high level. Holes inside a stretch are filled."""
    above = (level >= floor) & judged
    if not above.any():
        return above
    active = level >= max(floor, NEAR_HIGH_SHARE * float(quantile(level[above], HIGH_QUANTILE)))
    for first, last in runs(np.isnan(level)):
        if first > 0 and last < grid.size and active[first - 1] and active[last]:
            active[first:last] = True
    return active


def peer_level(values: Floats) -> Floats:
    """What a healthy one of these GPUs or NICs shows."""
    return quantile(values, 1 if len(values) < MIN_PEERS else PEER_QUANTILE)


def is_glimpse(seen: Mask, grid: TimeGrid, spacing_s: float) -> bool:
    """One sample is a glimpse however short the step."""
    return grid.seconds(seen) < max(GLIMPSE_SHARE * float(grid.widths.sum()), OVER_ONE_SAMPLE * spacing_s)


def when_raised(
    signals: Sequence[Floats], during: Mask, usual: Mask, grid: TimeGrid, reading_s: float
) -> Mask:
    """When a signal was nearer its level in `during` than its usual one.

    Takes the signal that parts the two times most cleanly, smoothed no more than its noise demands.
    """
    best, clearest = during, 0.0
    for reach in SMOOTHING_READINGS:
        for signal in signals if reach == 1 or 2 * reach * reading_s <= grid.seconds(during) else ():
            smooth = grid.smooth(signal, reach * reading_s)
            high, low = (float(quantile(smooth[mask], 0.5)) for mask in (during, usual))
            raised = smooth > low + RAISED_SHARE * (high - low)
            if high > low:
                known = np.isfinite(smooth)
                hits, false = (float(raised[mask & known].mean()) for mask in (during, usual))
                # A signal that comes in whole bursts needs no smoothing, even if the stretch holds several.
                bursts = len(runs(raised & grid.widen(during, 0)))
                whole = grid.seconds(raised & during) >= BURST_READINGS * reading_s * bursts
                if whole and false < MAX_FALSE_SHARE and hits > MIN_HIT_SHARE and reach == 1:
                    return raised
                if hits - false > clearest + MIN_CLEARER_SHARE:
                    best, clearest = raised, hits - false
    return best if clearest else np.zeros_like(during)


def bridged(window: StepWindow, active: Mask, signal: Floats) -> Mask:
    """Congestion lets up while either job writes a checkpoint or evaluates; that does not end the episode."""
    grid = window.grid
    stopped = ~window.judged | grid.mask(window.pace.stops if window.pace else ())
    pauses = grid.widen(stopped, window.interval_s) | np.isnan(signal)
    gaps = [(a, b) for a, b in grid.spans(~active) if a > window.start and b < window.end]
    brief = [
        (end, start)
        for (first, end), (start, last) in itertools.pairwise(grid.spans(active))
        if start - end <= min(MAX_LULL_S, MAX_LULL_SHARE * min(end - first, last - start))
    ]
    for first, last in window.pace.slowdowns if window.pace else ():
        whole = grid.mask([(first, last)]) & ~pauses
        if (active & whole).sum() >= FILLED_SHARE * whole.sum():
            brief += [(start, end) for start, end in gaps if first < start and end < last]
    return active | grid.mask([*brief, *(gap for gap in gaps if pauses[grid.mask([gap])].all())])


def merged(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Join the sightings of one root, under the strongest one's account.

    Two that disagree about the same time stay apart, for attribution to choose between.
    """
    by_root: dict[tuple[object, ...], list[Suspect]] = defaultdict(list)
    for suspect in sorted(suspects, key=lambda suspect: -suspect.strength):
        known = by_root[suspect.cause, suspect.location, suspect.subject, suspect.indirect]
        for position, other in enumerate(known):
            both, either = (suspect.active & other.active).sum(), suspect.active | other.active
            if not both or both >= AGREEMENT_SHARE * either.sum():
                known[position] = replace(other, active=other.active if both else either)
                break
        else:
            known.append(suspect)
    return [suspect for known in by_root.values() for suspect in known]
