"""A network file system answers slowly. Requests may overlap with work, so only the timing can tell."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.evidence import VALUE, against_usual
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds, when_high
from fabriclens.correlator.timegrid import average, quantile, ratio
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause

MIN_RISE_FACTOR = 3  # Times the usual latency, which wavers with the server's other load.
MIN_REQUESTS = 0.1  # Outstanding, on average. Fewer cannot keep a rank waiting for much of its time.


@finds(Cause.IO_STALL, order=120)
def find(window: StepWindow) -> Iterator[Suspect]:
    latency, requests = window.hosts["storage_latency_s"], window.hosts["storage_requests"]
    rise = ratio(latency, quantile(latency[:, window.quiet].T, 0.5)[:, None])
    rise = np.where(requests < MIN_REQUESTS, 0, rise)
    rows = np.flatnonzero((rise[:, window.judged] >= MIN_RISE_FACTOR).any(axis=1)).tolist()
    everyone = len(rows) > max(1, len(rise) / 2)
    for group in [rows] if everyone else [[row] for row in rows]:
        active = when_high(quantile(rise[group], 0.5), MIN_RISE_FACTOR, window.grid, window.judged)
        yield Suspect(
            Cause.IO_STALL,
            None if everyone else Location(device=window.placement.hosts[group[0]]),
            active,
            partial(_explain, window, group),
            most_deficit=float(np.nan_to_num(window.grid.mean(quantile(requests[group], 1), active))),
            notable=False,
            blur_s=window.hosts.spacing_s,
            subject="latency",
        )


def _explain(window: StepWindow, rows: list[int], during: Mask) -> Explanation:
    hosts = [window.placement.hosts[row] for row in rows]
    who, latency = units.listing(hosts), average(window.hosts["storage_latency_s"][rows])
    wording = f"a request to NFS or Lustre from {who} took {VALUE} ms"
    return Explanation(
        against_usual(window, during, wording, latency * 1000, units.number),
        f"Check the file server's load and the mount on {who}; stage the data on local disk, "
        "or prefetch more.",
        window.placement.ranks_on(hosts[0]) if len(hosts) == 1 else [],
    )
