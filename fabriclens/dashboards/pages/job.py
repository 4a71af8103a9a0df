"""One job: the verdict, then what it rests on."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

from dash import html

from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.views.job import Heat, JobView
from fabriclens.correlator.views.panels import Panel
from fabriclens.dashboards import components, marks
from fabriclens.dashboards.charts import stacked
from fabriclens.dashboards.fabric_map import Drawn, Stroke, fabric_map
from fabriclens.dashboards.grouping import natural, plan_of
from fabriclens.dashboards.palette import RED
from fabriclens.dashboards.request import Page, PageRequest
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers import wording
from fabriclens.model.answers.verdict import Finding, Location, Verdict
from fabriclens.model.causes import cause_in_words
from fabriclens.model.questions.queries import WhyQuery

_MOODS = {"healthy": "good", "unknown": "unsure"}
_BASES = ("possible", "routed", "seen")
_STROKES = (
    Stroke("possible", "rgba(138,147,160,0.45)", 1, "dot"),
    Stroke("routed", "rgba(86,180,233,0.6)", 1.2),
    Stroke("seen in sampled flows", "rgba(42,134,196,0.6)", 1.4),
    Stroke("culprit", RED, 4, marked=True),
)


def job_page(request: PageRequest) -> Page:
    address = request.address
    asked = {name: address.time(name) for name in ("from", "to", "at")}
    query = WhyQuery.model_validate(asked | {name: address.given.get(name) for name in ("cluster", "step")})
    view = request.authorized.view(address.needed("job"), query)
    verdict = view.verdict
    if verdict.cluster in request.extents:
        request.cluster = verdict.cluster
    span = (verdict.window.start.timestamp(), verdict.window.end.timestamp())
    closing = wording.closing_sections(verdict)
    closing.pop("Marked", None)  # They have a card of their own.
    narrowed = asked["from"] is not None or asked["to"] is not None
    whole = (
        [" · ", html.A("Judge its whole life", href=request.changed(**{"from": None, "to": None}))]
        if narrowed
        else []
    )
    body = [
        components.banner(
            _MOODS.get(verdict.status, "bad"),
            verdict.summary,
            [units.printable(wording.facts(verdict)), *whole],
        ),
        *(
            _finding(request, number, finding, verdict)
            for number, finding in enumerate(verdict.findings, start=1)
        ),
        marks.verdict_card(request, verdict),
        _charts(view, span),
        _path(request, view),
        components.columns(
            _layout(request, view),
            components.card("What else is known", components.sections(closing)) if closing else None,
        ),
    ]
    return Page(f"Job {verdict.job}", span, body, verdict.cluster)


def _finding(request: PageRequest, number: int, finding: Finding, verdict: Verdict) -> Any:
    entries: dict[str, list[Any]] = {
        "where": [components.cable(request, finding.cause, finding.location, finding.peer)]
        if finding.location
        else [],
        **wording.finding_sections(finding, verdict),
    }
    if finding.aggressors:
        at = (
            finding.intervals[0].start.timestamp() + finding.intervals[0].seconds / 2
            if finding.intervals
            else None
        )
        entries["shared"] = [
            [
                "with " if ANOTHER_JOB in finding.aggressors else "with job ",
                components.listed(components.job_link(request, job, at=at) for job in finding.aggressors),
            ]
        ]
    form = marks.finding_form(request, verdict, finding)
    return components.card(f"{number}. {wording.heading(finding)}", components.sections(entries), form)


def _charts(view: JobView, span: tuple[float, float]) -> Any:
    rows: list[Panel | Heat] = [row for row in (view.pace, *view.evidence, view.heat) if row]
    if not rows or not view.placement:
        return components.empty_card(
            "Pace",
            "Nothing shows this job's pace. Have it print its step time, and run `fabriclens "
            "agent` on its hosts.",
        )
    shaded = [
        (f.cause, (it.start.timestamp(), it.end.timestamp()))
        for f in view.verdict.findings
        for it in f.intervals
    ]
    span = (max(span[0], view.placement.start), min(span[1], view.placement.end))
    note = "Findings are shaded; a gap is a checkpoint or missing data. Drag to zoom."
    return components.card(
        f"Pace and evidence of step {view.placement.step}", stacked("job", span, rows, shaded), note=note
    )


def _path(request: PageRequest, view: JobView) -> Any:
    if not view.topology or not view.links:
        single = view.placement and len(view.placement.hosts) == 1
        why = (
            "It runs on one host."
            if single
            else "Its cables are not known. Run lldpd, or import a cable list."
        )
        return components.empty_card("Path through the fabric", why)
    links = {
        Port(link.device, link.port): Drawn(
            _BASES.index(link.basis),
            link.share,
            f"{link.basis}; {units.percent(link.share)} of the step's traffic expected",
        )
        for link in view.links
    }
    culprits = set()
    for finding in reversed(view.verdict.findings):
        place = finding.location or Location()
        if (port := Port(place.device or "", place.port or "")) in view.topology.peers:
            links[port] = Drawn(len(_BASES), finding.lost_s or 0, cause_in_words(finding.cause))
        culprits |= {place.device} if place.device else set()
    link_to = partial(request.to, "/fabric")
    drawn = fabric_map(request, plan_of(view.topology), links, _STROKES, link_to, culprits=culprits)
    note = "Click a link's marker or a device." * request.authorized.sees_all
    return components.card("Path through the fabric", drawn, note=note)


def _layout(request: PageRequest, view: JobView) -> Any:
    if not view.placement or not view.topology:
        return components.empty_card(
            "Layout", "No step is known in this range. Widen it, or run `fabriclens collect`."
        )
    steps = [
        (
            html.A(placement.step, href=request.changed(step=placement.step)),
            components.when(placement.start),
            components.when(placement.end) if math.isfinite(placement.end) else "running",
            f"{len(placement.hosts):,}",
            f"{len(placement.gpus):,}",
        )
        for placement in view.placements
    ]
    by_host = defaultdict(list)
    leaves: dict[str, set[str]] = defaultdict(set)
    for placed in view.placement.placed_ranks:
        by_host[placed.host].append(placed)
    for nic in view.placement.nics(view.topology):
        leaves[nic.device] |= {view.topology.peers[nic].device} if nic in view.topology.peers else set()
    faulty = {finding.location.device for finding in view.verdict.findings if finding.location}
    hosts = [
        (
            components.place_link(request, Location(device=host)),
            units.ranges({placement.rank for placement in by_host[host] if placement.rank is not None})
            or "-",
            str(len({placement.gpu for placement in by_host[host]} - {None}) or "-"),
            units.listing(sorted(leaves[host], key=natural), 3) or "-",
        )
        for host in sorted(
            by_host, key=lambda host: (faulty.isdisjoint({host, *leaves[host]}), natural(host))
        )
    ]
    every = html.A("All steps", href=request.changed(step=None)) if "step" in request.address.given else None
    return components.card(
        "Layout",
        components.table(("Step", "Start (UTC)", "End", "Hosts", "GPUs"), steps, 24),
        every,
        html.Div(components.table(("Host", "Ranks", "GPUs", "Leaves"), hosts, 256), className="scrolls"),
        note="Hosts nearest to a finding come first.",
    )
