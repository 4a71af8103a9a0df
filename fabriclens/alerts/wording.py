"""From the episodes of one root to its incident: how grave it is, and in what words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fabriclens.alerts.cluster_state import ClusterState
from fabriclens.alerts.grouping import is_infrastructure, is_vague, ports_of, root_of
from fabriclens.config.alerts import AlertsConfig
from fabriclens.correlator.detection.episodes import combined
from fabriclens.correlator.diagnosis.findings import ASSUMED_SHARE
from fabriclens.correlator.timegrid import merge_spans
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.alerts import (
    DEVICE_DOWN,
    TELEMETRY_LOST,
    HitJob,
    Incident,
    Light,
    Severity,
    gravity,
)
from fabriclens.model.answers.reports import Episode, Victim
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import CABLE_CAUSES, Cause, cause_in_words, traits_of
from fabriclens.model.dashboard_urls import link, place_link, stamp

CONTEXT_S = 900  # A link to the dashboard shows this much of the time before.
ASSUMED_GPUS_PER_HOST = 8  # For a job whose GPUs are not recorded, so that its loss can still page.


@dataclass(frozen=True)
class RootEpisodes:
    """All that is known of one root."""

    id: str
    episodes: list[Episode]
    down: list[str]
    mass: bool
    links_down: int
    """Those not yet seen up again."""

    @property
    def silent(self) -> list[str]:
        places = (e.location for e in self.episodes if e.cause == TELEMETRY_LOST)
        return sorted({place.device for place in places if place and place.device})

    @property
    def bursts(self) -> list[tuple[float, float]]:
        return merge_spans((e.start.timestamp(), e.end.timestamp()) for e in self.episodes)


def describe(
    trouble: RootEpisodes, before: Incident | None, now: ClusterState, config: AlertsConfig
) -> Incident:
    whole = combined(trouble.episodes)
    lead = max(
        trouble.episodes,
        key=lambda e: (not is_vague(e), e.gpu_hours, e.lost_s, e.cause != TELEMETRY_LOST, e.start),
    )
    cause, location, peer = lead.cause, lead.location, lead.peer
    ends = ports_of(lead)
    if cause in CABLE_CAUSES and len(ends) == 2 and now.topology.cable(ends[0])[0] == ends[1]:
        location, peer = peer, location
    devices = sorted({*trouble.down, *trouble.silent})
    if trouble.down or trouble.mass or cause == TELEMETRY_LOST:
        cause, named = (DEVICE_DOWN, trouble.down) if trouble.down else (TELEMETRY_LOST, trouble.silent)
        location, peer = Location(device=named[0]) if len(named) == 1 else None, None
    own = cause == lead.cause
    light = now.light(ends) if cause in CABLE_CAUSES else []
    incident = Incident(
        id=trouble.id,
        cluster=whole.cluster,
        cause=cause,
        severity=_severity(trouble, now, config),
        summary="",
        location=location,
        peer=peer,
        light=light,
        devices=devices,
        start=whole.start,
        last_seen=whole.end,
        bursts=len(trouble.bursts),
        victims=_victims(whole, before, now),
        aggressors=whole.aggressors,
        lost_s=round(whole.lost_s, 1),
        gpu_hours=round(whole.gpu_hours, 3),
        confidence=lead.confidence if own else None,
        evidence=[*_facts(trouble, cause), *(lead.evidence if own else ()), *map(_light_in_words, light)],
        action=(lead.action if own else None) or traits_of(cause).advice,
        link="",
    )
    if before:
        # A page is not taken back because an estimate wavered.
        incident.severity = max(incident.severity, before.severity, key=gravity)
    incident.summary = f"{units.sentence(_what(incident, trouble))}{_cost(incident)}."
    incident.link = config.dashboard_url.rstrip("/") + _view(incident)
    return incident


def within_partitions(incident: Incident, partitions: Sequence[str]) -> Incident:
    """Without the jobs of other partitions. Evidence and advice may name those, or tell of their ranks."""
    own = [victim for victim in incident.victims if victim.partition in partitions]
    jobs = {victim.job for victim in own}
    if len(own) == len(incident.victims) and jobs.issuperset(incident.aggressors):
        return incident
    part = incident.model_copy(
        update={
            "victims": own,
            "aggressors": list(dict.fromkeys(j if j in jobs else ANOTHER_JOB for j in incident.aggressors)),
            "lost_s": round(sum(victim.lost_s or 0 for victim in own), 1),
            "gpu_hours": round(sum(victim.gpu_hours for victim in own), 3),
            "evidence": [],
            "action": traits_of(incident.cause).advice,
        }
    )
    part.summary = f"{incident.summary.partition(': ')[0].removesuffix('.')}{_cost(part)}."
    dashboard, of_a_job, _ = incident.link.rpartition("/job?")
    part.link = dashboard + _view(part) if of_a_job else incident.link
    return part


def _severity(trouble: RootEpisodes, now: ClusterState, config: AlertsConfig) -> Severity:
    # What these cost cannot be measured: the measurements went with them.
    if trouble.mass or any(device not in now.topology.hosts for device in trouble.down):
        return "critical"
    if any(victim.fate for episode in trouble.episodes for victim in episode.victims):
        return "critical"
    if not any(map(is_infrastructure, trouble.episodes)):
        return "info"
    losses = [
        (ASSUMED_SHARE * (e.end - e.start).total_seconds() if v.lost_s is None else v.lost_s, _gpus(v, now))
        for e in trouble.episodes
        for v in e.victims
    ]
    gpu_hours = sum(seconds * gpus for seconds, gpus in losses) / 3600
    return "critical" if any(s for s, _ in losses) and gpu_hours >= config.page_gpu_hours else "warning"


def _gpus(victim: Victim, now: ClusterState) -> int:
    return victim.gpus or ASSUMED_GPUS_PER_HOST * max(1, len(now.hosts_of.get(victim.job, ())))


def _victims(whole: Episode, before: Incident | None, now: ClusterState) -> list[HitJob]:
    earlier = {victim.job: victim for victim in before.victims} if before else {}
    victims = []
    for victim in whole.victims:
        job = HitJob(**victim.model_dump())
        if known := now.runs.get(victim.job) or earlier.get(victim.job):
            job.name, job.user, job.partition = known.name, known.user, known.partition
        victims.append(job)
    return victims


def _what(incident: Incident, trouble: RootEpisodes) -> str:
    if incident.cause == DEVICE_DOWN:
        return f"{_devices(trouble.down)} went down"
    if incident.cause == TELEMETRY_LOST:
        return f"{_devices(trouble.silent)} stopped reporting"
    where = f" on {incident.location}" if incident.location else ""
    if incident.peer:
        where += f" {'↔' if incident.cause in CABLE_CAUSES else '→'} {incident.peer}"
    return cause_in_words(incident.cause) + where


def _devices(names: Sequence[str]) -> str:
    return f"device {names[0]}" if len(names) == 1 else f"{len(names):,} devices ({units.listing(names)})"


def _cost(incident: Incident) -> str:
    parts = [
        f"{units.jobs(jobs)} {fate}"
        for fate in ("failed", "hung")
        if (jobs := [victim.job for victim in incident.victims if victim.fate == fate])
    ]
    if slowed := [victim for victim in incident.victims if not victim.fate]:
        jobs_in_words = units.jobs([victim.job for victim in slowed])
        lost_s = round(sum(victim.lost_s or 0 for victim in slowed), 1)
        gpu_hours = round(sum(victim.gpu_hours for victim in slowed), 3)
        hours = f" ({units.number(gpu_hours)} GPU-hours)" if gpu_hours else ""
        parts.append(
            f"{jobs_in_words} lost {units.duration(lost_s)}{hours}" if lost_s else f"it slows {jobs_in_words}"
        )
    return f": {'; '.join(parts)}" if parts else ""


def _facts(trouble: RootEpisodes, cause: str) -> list[str]:
    fallen = {root_of(episode) for episode in trouble.episodes if episode.cause == Cause.LINK_DOWN}
    facts = []
    if cause == DEVICE_DOWN:
        facts.append(f"{units.count(len(fallen), 'link')} fell together")
    elif not any(episode.victims for episode in trouble.episodes) and cause != TELEMETRY_LOST:
        kinds = Counter(episode.cause for episode in trouble.episodes)
        seen = ", ".join(f"{cause_in_words(kind)} {units.count(n, 'time')}" for kind, n in kinds.items())
        facts.append(f"seen: {seen}; no job is known to have been slowed")
    if trouble.links_down:
        facts.append(f"{units.count(trouble.links_down, 'link')} not seen up since")
    if trouble.silent:
        since = min(episode.start for episode in trouble.episodes if episode.cause == TELEMETRY_LOST)
        facts.append(f"{units.listing(trouble.silent, 12)} fell silent at {since:%Y-%m-%d %H:%M:%S} UTC")
    return facts


def _light_in_words(light: Light) -> str:
    levels = (("receives", light.rx_dbm), ("sends", light.tx_dbm))
    known = [f"{way} {dbm:.1f} dBm" for way, dbm in levels if dbm is not None]
    return f"{light.location} {' and '.join(known)}"


def _view(incident: Incident) -> str:
    context = {"cluster": incident.cluster, "from": stamp(incident.start.timestamp() - CONTEXT_S)}
    if incident.cause == TELEMETRY_LOST:
        return link("/", **context)
    if incident.location and (incident.location.port or not incident.victims):
        return place_link(incident.location, **context)
    if incident.victims:
        return link("/job", job=incident.victims[0].job, **context)
    return link("/fabric", **context)
