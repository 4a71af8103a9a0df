"""A slowdown that came to stay, and what else changed when it came."""

import numpy as np

from fabriclens.correlator.pace.slowdowns import MIN_SLOWDOWN
from fabriclens.correlator.timegrid import overlap
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Trend
from fabriclens.model.causes import Cause
from fabriclens.model.times import clock, moment

LASTING_S = 600  # A shorter slowdown is an episode, and no trend.
MAX_GAP_SHARE = 0.1  # Of its length. An earlier slowdown this near is the same one.
OVER_AFTER_READINGS, OVER_AFTER_SHARE = 4, 0.03  # Recovered for this long, or this share of it, it is over.
MAX_DEFICIT_SHARE = 0.95  # A job that loses more has stopped.
DRIFT_SHARE = 0.7  # In a drift, the first third of the slow time is this much milder than the last.
NEAR_S, MAX_CHANGES = 120, 6  # Only the changes nearest to its start are likely to bear on it.
# On a shared host these may be from the log of another user's job.
_FROM_JOBS_LOGS = (Cause.TRANSPORT_FALLBACK, "watchdog_timeout", "rdma_error")


def find_trend(window: StepWindow) -> Trend | None:
    pace = window.pace
    if not pace or not pace.slowdowns:
        return None
    grid, last = pace.grid, pace.progress.last_seen
    start, end = pace.slowdowns[-1]
    for earlier_start, earlier_end in reversed(pace.slowdowns[:-1]):
        if start - earlier_end > min(MAX_GAP_SHARE * (end - start), earlier_end - earlier_start):
            break
        start = earlier_start
    is_over = last - end > max(OVER_AFTER_READINGS * pace.resolution_s, OVER_AFTER_SHARE * (end - start))
    is_sure = any(overlap((start, end), decline.span) for decline in pace.declines)
    if is_over or not is_sure or end - start < LASTING_S or start >= window.focus[1]:
        return None
    deficit = np.where(grid.mask(pace.stops), np.nan, 1 - pace.speed)
    third = (end - start) / 3
    early, late = (float(grid.mean(deficit, grid.mask([(at, at + third)]))) for at in (start, end - third))
    if not MIN_SLOWDOWN <= late < MAX_DEFICIT_SHARE:
        return None
    if early < DRIFT_SHARE * late:
        slope = (late - early) / (2 * third)
        since = max(pace.progress.began, start + third / 2 - early / slope)
        now = min(MAX_DEFICIT_SHARE, late + slope * third / 2)
        return Trend(
            shape="drift", since=moment(round(since)), slower_by=round(now / (1 - now), 3), changes=[]
        )
    now = float(grid.mean(deficit, grid.mask([(start, end)])))
    changes = _changes(window, start, max(NEAR_S, 2 * pace.resolution_s))
    return Trend(
        shape="shift", since=moment(round(start)), slower_by=round(now / (1 - now), 3), changes=changes
    )


def _changes(window: StepWindow, time: float, near_s: float) -> list[str]:
    topology, fabric = window.topology, window.snapshot.fabric
    devices = {*window.placement.hosts, *(port.device for port in window.ports)}
    leaves = window.leaves_of(window.nics)
    changes = [
        (e.ts, f"{e.device} logged {' '.join(filter(None, (e.kind, e.component, e.code)))}")
        for e in window.events
        if e.device in devices and (e.kind not in _FROM_JOBS_LOGS or e.component == window.placement.job)
    ]
    for link in fabric.links:
        if devices & {link["device"], link["peer_device"]}:
            cable = f"{Port(link['device'], link['port'])} ↔ {Port(link['peer_device'], link['peer_port'])}"
            changes += [(link["start"], f"{cable} was cabled"), (link["end"], f"{cable} was removed")]
    routes = (route for route in fabric.routes if route["device"] in devices)
    changes += [(route["start"], f"a route changed on {route['device']}") for route in routes]
    nearby = {topology.peers[port].device for leaf in leaves for port in topology.ports_of(leaf)}
    for other in window.snapshot.placements_on(nearby & topology.hosts | set(window.placement.hosts)):
        if other.job != window.placement.job and abs(other.start - time) <= near_s:
            shared = leaves & window.leaves_of(other.nics(topology))
            if shared := shared | (set(other.hosts) & set(window.placement.hosts)):
                changes.append((other.start, f"job {other.job} started on {units.listing(sorted(shared))}"))
    nearest = sorted((abs(at - time), at, text) for at, text in set(changes) if abs(at - time) <= near_s)
    return list(dict.fromkeys(f"{clock(at)} {text}" for _, at, text in nearest))[:MAX_CHANGES]
