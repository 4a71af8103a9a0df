"""Is anything wrong now, who suffers, what it costs, and what is not being measured."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from dash import html

from fabriclens.alerts.grouping import root_of
from fabriclens.dashboards import components, marks
from fabriclens.dashboards.palette import look_of
from fabriclens.dashboards.request import Page, PageRequest
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.alerts import Alerts, AlertsQuery
from fabriclens.model.answers.reports import Check, Episode, Impact
from fabriclens.model.causes import Cause, cause_in_words
from fabriclens.model.errors import FabriclensError
from fabriclens.model.questions.queries import ClusterQuery
from fabriclens.service.search import STALE_S

NOW_S = STALE_S  # the banner is about the time in which every live source has reported
_COUNTERS = ("host counters", "switch counters")


def overview_page(request: PageRequest) -> Page:
    impact = request.impact()
    checks = request.backend.doctor(ClusterQuery(cluster=request.cluster)).checks
    gaps = [check for check in checks if _is_gap(check)]
    silent = {device for check in gaps for device in check.devices}
    harmful = [episode for episode in impact.episodes if episode.victims]
    figures = {
        "GPU-hours lost": units.number(sum(episode.gpu_hours for episode in harmful)),
        "jobs hit": f"{len({victim.job for episode in harmful for victim in episode.victims}):,}",
        "episodes that cost time": f"{len(harmful):,}",
    }
    try:
        alerts = request.backend.alerts(AlertsQuery(cluster=request.cluster))
        incidents = _incidents(request, alerts)
    except FabriclensError as error:
        alerts, incidents = None, components.empty_card("Open incidents", f"Cannot tell: {error}.")
    body = [
        _now(request, silent, alerts),
        components.tiles(
            (figures if impact.window else dict.fromkeys(figures, "?"))
            | {"silent devices": f"{len(silent):,}"}
        ),
        components.columns(slowed_jobs(request, impact), _by_cause(harmful)),
        incidents,
        _collectors(gaps, checks),
        marks.summary_card(request),
    ]
    return Page("Overview", request.span, body)


def _is_gap(check: Check) -> bool:
    of_devices = check.source in (*_COUNTERS, "GPU samples") or check.source.startswith("collector ")
    return of_devices and (
        check.state in ("stale", "failed") or (check.state == "absent" and check.source in _COUNTERS)
    )


def _now(request: PageRequest, silent: set[str], alerts: Alerts | None) -> Any:
    last = request.last_sample
    impact = request.impact((last - NOW_S, last))
    troubles = [e for e in impact.episodes if e.victims or e.cause != Cause.CONGESTION]
    roots = list(
        {root_of(episode): episode for episode in sorted(troubles, key=lambda e: -e.gpu_hours)}.values()
    )
    lines = [_trouble(request, episode) for episode in roots[:4]] + impact.blind_spots
    problems, lately = units.count(len(roots), "problem"), units.duration(NOW_S)
    if request.address.now - last > STALE_S:
        headline = f"Cannot tell about now: the last sample is from {components.when(last)} UTC."
        remedy = "Unless this is a recording, check the agents and `fabriclens collect`."
        then = f"{problems} in the {lately} before that" if roots else ""
        return components.banner("unsure", headline, remedy, then, *lines)
    if roots:
        return components.banner("bad", f"{problems} in the last {lately}.", *lines)
    lasting = [it for it in alerts.incidents if it.severity != "info"] if alerts else []
    if lasting:
        return components.banner("bad", f"{units.count(len(lasting), 'open incident')}.", lasting[0].summary)
    calm = f"No trouble found in the last {lately}"
    if silent or impact.blind_spots or not alerts:
        unseen = f"{units.count(len(silent), 'device')} cannot be seen; they are listed below."
        return components.banner("unsure", f"{calm}, but not all is known.", unseen if silent else "", *lines)
    return components.banner("good", f"{calm}.")


def _trouble(request: PageRequest, episode: Episode) -> list[Any]:
    where = [" on ", components.place_link(request, episode.location)] if episode.location else []
    jobs = [
        components.job_link(request, victim.job, at=components.middle(episode)) for victim in episode.victims
    ]
    slowed = [f" slowed {'job' if len(jobs) == 1 else 'jobs'} ", components.listed(jobs)] if jobs else []
    return [
        units.sentence(cause_in_words(episode.cause)),
        *where,
        *slowed,
        f", last seen {episode.end:%H:%M:%S} UTC.",
    ]


def slowed_jobs(request: PageRequest, impact: Impact) -> Any:
    hits = defaultdict(list)
    for episode in impact.episodes:
        for victim in episode.victims:
            hits[victim.job].append((victim, episode))
    hits.pop(ANOTHER_JOB, None)
    names = {run.job: run.name for run in request.runs}
    costs = {job: sum(victim.gpu_hours for victim, _ in own) for job, own in hits.items()}
    rows = []
    for job in sorted(hits, key=lambda job: -costs[job]):
        _, worst = max(hits[job], key=lambda hit: hit[0].lost_s or 0)
        losses = [victim.lost_s for victim, _ in hits[job] if victim.lost_s is not None]
        rows.append(
            (
                components.job_link(request, job, names.get(job), components.middle(worst)),
                components.lost(sum(losses) if losses else None),
                units.number(costs[job]) if losses else "unknown",
                components.cause_label(worst.cause),
                components.place_link(request, worst.location),
            )
        )
    none = "No job is known to have lost time in this range."
    none = none if impact.window else "No samples are stored for this range. Choose another above."
    content = components.table(("Job", "Time lost", "GPU-hours", "Main cause", "Where"), rows, if_empty=none)
    return components.card(
        "Jobs that suffer", content, note=" ".join(impact.blind_spots) if impact.window else ""
    )


def _by_cause(episodes: Sequence[Episode]) -> Any:
    hours: dict[str, float] = defaultdict(float)
    for episode in episodes:
        hours[episode.cause] += episode.gpu_hours

    def bar(cause: str, cost: float) -> Any:
        style = {"width": f"{100 * cost / max(hours.values()):.1f}%", "background": look_of(cause).colour}
        name = html.Span(cause.replace("_", " "))
        return html.Div([name, html.Div(html.I(style=style)), html.Strong(units.number(cost))])

    bars = [bar(cause, cost) for cause, cost in Counter(hours).most_common() if cost]
    nothing = components.empty("None are known. They count only where a job's GPUs are known.")
    return components.card("GPU-hours lost by cause", html.Div(bars, className="bars") if bars else nothing)


def _incidents(request: PageRequest, alerts: Alerts) -> Any:
    rows = [
        (
            it.severity + (", silenced" if it.id in alerts.silenced else ""),
            components.when(it.start),
            it.summary,
            components.place_link(request, it.location),
            it.id,
        )
        for it in alerts.incidents
    ]
    stuck = [
        f"Alerts to {b.destination} are not going out: {b.error}."
        for b in alerts.backlogs
        if b.error and b.waiting
    ]
    stuck += [
        f"{units.count(b.refused, 'alert')} did not reach {b.destination} ({b.error}); "
        "fabriclens alerts resend tries again."
        for b in alerts.backlogs
        if b.refused
    ]
    if not rows and not stuck:
        return None
    return components.card(
        "Open incidents",
        components.table(("Severity", "Since (UTC)", "What", "Where", "Id"), rows),
        note=" ".join(stuck),
    )


def _collectors(gaps: Sequence[Check], checks: Sequence[Check]) -> Any:
    if gaps:
        rows = [(gap.source, gap.state, units.listing(gap.devices, 6), gap.text) for gap in gaps]
        return components.card(
            "Silent collectors", components.table(("Source", "State", "Devices", "What to do"), rows)
        )
    heard = {check.source: len(check.devices) for check in checks if check.state == "works"}
    hosts, switches = (heard.get(source, 0) for source in _COUNTERS)
    text = (
        f"None. As of the last sample, {units.count(hosts, 'host')} and {switches:,} switches report "
        "their counters."
    )
    return components.empty_card("Silent collectors", text)
