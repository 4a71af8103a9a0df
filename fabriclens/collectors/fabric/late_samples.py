"""Samples that show in Prometheus long after their stamps.

Remote write delays them, and some exporters stamp them by another clock. Reading far back at each poll would
cost too much, so that is done only for one marker of each scrape or port. It shows whose samples came late.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabriclens.formats.prometheus.series import Series

MAX_LAG_S = 600  # twice the time between UFM's slowest samples
# Each scrape's own, and one each of UFM and gnmic, which keep their sources' stamps.
MARKERS = "up|node_uname_info|PortXmitData(?:Extended)?|Infiniband_MBOut|.*_out_octets"


def instance_of(series: Series) -> str:
    return series.labels.get("instance", "")


@dataclass
class Arrivals:
    """What one poll found. The next is compared with it."""

    newest: dict[int, tuple[float, float]] = field(default_factory=dict)
    """By marker: its last stamp, and how late that came."""
    missed: dict[str, float] = field(default_factory=dict)
    """By instance: from when it must be read, if that is before the poll's own window."""
    lags_s: dict[str, float] = field(default_factory=dict)
    """By instance."""
    held: dict[str, float] = field(default_factory=dict)
    """By instance: the stamp of a scrape that had come only in part."""

    def whole_scrapes(self, series: list[Series], before: "Arrivals | None") -> list[Series]:
        """Remote write splits a scrape, and a port's stamp is metered only once. So a part waits one poll."""
        sizes: dict[str, Counter[float]] = defaultdict(Counter)
        for one in series:
            sizes[instance_of(one)].update(ts for ts, _ in one.points)
        for instance, size in sizes.items():
            *earlier, last = sorted(size)[-2:] or [0]
            has_waited = before is not None and before.held.get(instance) == last
            if earlier and size[last] < size[earlier[0]] and not has_waited:
                self.held[instance] = last
        kept = (
            one._replace(points=[point for point in one.points if point[0] != stamp])
            if (stamp := self.held.get(instance_of(one)))
            else one
            for one in series
        )
        return [one for one in kept if one.points]


def compare(markers: Iterable[Series], before: Arrivals | None, start: float, end: float) -> Arrivals:
    """The poll's own window is from `start` to `end`. At first, a late source looks like a dead one."""
    found = Arrivals(missed={name: ts for name, ts in before.held.items() if ts <= start} if before else {})
    for one in markers:
        if not one.points:
            continue
        key, instance, last = hash(frozenset(one.labels.items())), instance_of(one), one.points[-1][0]
        known, lag_s = before.newest.get(key, (None, 0)) if before else (last, 0)
        if new := [ts for ts, _ in one.points if known is None or ts > known]:
            lag_s = end - last if last <= start else 0
            if new[0] <= start:
                # With the sample before, which a total is counted from.
                since = known if known is not None and new[0] - known < MAX_LAG_S else new[0]
                found.missed[instance] = min(since, found.missed.get(instance, since))
        found.newest[key] = (last, lag_s)
        if lag_s:
            found.lags_s[instance] = max(lag_s, found.lags_s.get(instance, 0))
    return found
