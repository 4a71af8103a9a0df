"""A switch that refreshes its counters on its own timer: a poll holds none, one or two refreshes' worth."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.telemetry.cable_ends import CableEnds, moving_mean
from fabriclens.correlator.timegrid import average, ratio
from fabriclens.model.records import PORT_COUNTERS
from fabriclens.store.queries.series import Readings

MAX_SERIES = 6  # The busiest. All ports of a switch are refreshed together.
MEDIAN_POLLS, MIN_POLLS = 5, 20  # Jitter is what a running median takes out; a change of pace stays.
# Bursts make both ends of a cable jitter alike. A cached end does so by this share, and this many times more.
MIN_JITTER_SHARE, JITTER_FACTOR = 0.07, 1.5
SAME_POLL_FACTOR = 1.25  # An end that is polled less often than this cannot tell a burst from a refresh.
STALE_SHARE = 0.25  # Of the mean. A poll with less held no refresh.
SPREAD_REFRESHES = 3  # A longer mean would blur the edges of a fault.
_SPREAD = PORT_COUNTERS.keys() - {"link_downs"}


def busiest(ends: CableEnds) -> CableEnds:
    polls = np.minimum(*(np.isfinite(it).sum(axis=1) for it in (ends.upper, ends.lower))) / ends.slots(
        ends.poll_s
    )
    level = np.fmin(average(ends.upper.T), average(ends.lower.T))
    busy = np.flatnonzero((level > 0) & (polls >= MIN_POLLS))
    return ends.take(busy[np.argsort(-level[busy], kind="stable")[:MAX_SERIES]])


def true_jitter(ends: CableEnds) -> float:
    """What the traffic's own bursts would give the upper end. NaN if the lower end cannot tell."""
    if not len(ends.lower) or ends.lower_poll_s > SAME_POLL_FACTOR * ends.upper_poll_s:
        return np.nan
    is_finer = ends.upper_poll_s > SAME_POLL_FACTOR * ends.lower_poll_s
    lower = moving_mean(ends.lower, ends.slots(ends.upper_poll_s)) if is_finer else ends.lower
    return _pooled(np.fmin(_jitter(lower, ends), ends.lower_true_jitter), ends)


def refresh_s(ends: CableEnds, expected_jitter: float) -> float | None:
    """About how long the upper end's counters stand still, a poll at least. None if they are not cached."""
    if np.isnan(expected_jitter):
        return None
    least = max(expected_jitter + MIN_JITTER_SHARE, JITTER_FACTOR * expected_jitter)
    if _pooled(_jitter(ends.upper, ends), ends) < least:
        return None
    return ends.upper_poll_s * max(1, _moving_share(ends.lower) / _moving_share(ends.upper))


def _jitter(rows: Floats, ends: CableEnds) -> Floats:
    """Each row's distance from its running median, as a share of its mean. Squares would stress each stop."""
    from scipy.ndimage import median_filter

    slots = ends.slots(MEDIAN_POLLS * ends.upper_poll_s) | 1
    measured = (row[np.isfinite(row)] for row in rows)
    return np.array([np.abs(it - median_filter(it, slots)).mean() / it.mean() for it in measured])


def _pooled(jitter: Floats, ends: CableEnds) -> float:
    return float(np.average(jitter, weights=average(ends.lower.T)))


def _moving_share(rows: Floats) -> float:
    return float((STALE_SHARE * average(rows.T) < rows.T).sum() / np.isfinite(rows).sum())


def respread(readings: Readings, refresh_s: Mapping[int, float]) -> Readings:
    """Spread the counters of these series over the time around each poll."""
    if not len(rows := np.flatnonzero(np.isin(readings.series, list(refresh_s)))):
        return readings
    series, source = readings.series[rows], readings.source[rows]
    start, end = readings.start[rows], readings.end[rows]
    width_s = SPREAD_REFRESHES * np.array([refresh_s[it] for it in series.tolist()])
    apart = (np.diff(series) != 0) | (np.diff(source) != 0) | (start[1:] - end[:-1] > width_s[1:])
    mean = _MovingMean(end - start, np.append(True, apart), width_s)
    values = dict(readings.values)
    for name in _SPREAD & values.keys():
        values[name] = values[name].copy()
        # Twice, as one even mean still holds a whole refresh more or less.
        values[name][rows] = mean.of(mean.of(values[name][rows]))
    return replace(readings, values=values, respread=frozenset(refresh_s))


class _MovingMean:
    """Over rows of any length that lie end to end, and never across the beginning of a stretch."""

    def __init__(self, seconds: Floats, begins: Mask, width_s: Floats) -> None:
        self._seconds, self._edges = seconds, np.append(0, np.cumsum(seconds))
        borders, stretch = self._edges[np.append(begins, True)], np.cumsum(begins) - 1
        reach_s = np.maximum(width_s - seconds, 0) / 2
        self._from = np.maximum(self._edges[:-1] - reach_s, borders[stretch])
        self._until = np.minimum(self._edges[1:] + reach_s, borders[stretch + 1])

    def of(self, rates: Floats) -> Floats:
        known = np.isfinite(rates)
        return np.where(known, ratio(self._sum(np.nan_to_num(rates)), self._sum(known * 1.0)), np.nan)

    def _sum(self, rates: Floats) -> Floats:
        totals = np.append(0, np.cumsum(rates * self._seconds))
        before, after = (np.interp(it, self._edges, totals) for it in (self._from, self._until))
        return np.asarray(after - before)
