"""Faults: what each does to its job's speed and to the counters, and the verdict that it calls for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.scale.site import GBPS, HOSTS_PER_LEAF, RAILS, Job, Site, host_name

Levels = dict[str, np.ndarray]
Spans = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Fault:
    cause: str
    places: tuple[tuple[str, str], ...]
    """A device with a port or a GPU. Any of them is right."""
    job: Job
    spans: Spans
    speed: float
    shows: Callable[[Levels], None]

    def is_named_by(self, verdict: dict) -> bool:
        named = [(f["cause"], f["location"] or {}) for f in verdict["findings"]]
        return len(named) == 1 and all(
            cause == self.cause and (at.get("device"), at.get("port") or at.get("gpu")) in self.places
            for cause, at in named
        )


def _cable(site: Site, port: int) -> tuple[tuple[str, str], ...]:
    return site.ports[port], site.ports[port ^ 1]


def _nic(site: Site, job: Job, rail: int) -> int:
    return site.number[host_name(job.hosts[len(job.hosts) // 3]), f"mlx5_{rail}"]


def congestion(site: Site, job: Job, spans: Spans) -> Fault:
    """Flows collide on one uplink of a leaf, and its senders are told to slow down."""
    group, rail = job.hosts[len(job.hosts) // 3] // HOSTS_PER_LEAF, 3
    uplink = site.number[f"leaf{group * RAILS + rail:03}", "up17"]
    senders = [site.number[host_name(h), f"mlx5_{rail}"] for h in job.hosts if h // HOSTS_PER_LEAF == group]

    def shows(levels: Levels) -> None:
        levels["load"][uplink], levels["marked"][uplink], levels["queue"][uplink] = 0.96, 0.12, 1.5e6
        levels["notified"][senders[2:6]] = 0.04

    return Fault("congestion", (site.ports[uplink],), job, spans, 0.7, shows)


def link_errors(site: Site, job: Job, spans: Spans) -> Fault:
    nic = _nic(site, job, 5)

    def shows(levels: Levels) -> None:
        levels["damaged"][nic] = levels["resent"][nic] = 3e-4

    return Fault("link_errors", _cable(site, nic), job, spans, 0.75, shows)


def link_degraded(site: Site, job: Job, spans: Spans) -> Fault:
    nic = _nic(site, job, 1)

    def shows(levels: Levels) -> None:
        levels["gbps"][[nic, nic ^ 1]] = GBPS / 4

    return Fault("link_degraded", _cable(site, nic), job, spans, 0.55, shows)


def link_down(site: Site, job: Job, spans: Spans) -> Fault:
    nic = _nic(site, job, 6)

    def shows(levels: Levels) -> None:
        levels["gbps"][[nic, nic ^ 1]] = 0

    return Fault("link_down", _cable(site, nic), job, spans, 0, shows)


def pfc_storm(site: Site, job: Job, spans: Spans) -> Fault:
    nic = _nic(site, job, 2)

    def shows(levels: Levels) -> None:
        levels["held"][nic ^ 1] = 0.45

    return Fault("pfc_storm", (site.ports[nic],), job, spans, 0.65, shows)


def gpu_throttle(_: Site, job: Job, spans: Spans) -> Fault:
    host, gpu = job.hosts[-1], 4

    def shows(levels: Levels) -> None:
        levels["clock"][host * RAILS + gpu] = 0.6

    return Fault("gpu_throttle", ((host_name(host), str(gpu)),), job, spans, 0.7, shows)


def reference_faults(site: Site, jobs: list[Job]) -> list[Fault]:
    """One for each of the first six jobs, in seconds into the hour."""
    planned = (
        (congestion, ((1210, 1450), (2600, 2780))),
        (link_errors, ((500, 1000),)),
        (gpu_throttle, ((1900, 2500),)),
        (link_degraded, ((2050, 2400),)),
        (link_down, ((3000, 3050),)),
        (pfc_storm, ((1500, 1750),)),
    )
    return [fault(site, job, spans) for (fault, spans), job in zip(planned, jobs, strict=False)]
