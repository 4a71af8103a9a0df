"""The fabric by tier, coloured by one measure at one time."""

import bisect
import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from dash import html

from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.views.fabric import MEASURES, MOMENT_S, Measure, measure_links
from fabriclens.dashboards import components
from fabriclens.dashboards.charts import at, chart, label_axis, shape, text, time_axis
from fabriclens.dashboards.fabric_map import Drawn, Stroke, fabric_map
from fabriclens.dashboards.grouping import Plan, plan_of
from fabriclens.dashboards.palette import BLUE, FAINT, GREY, ORANGE, RED
from fabriclens.dashboards.request import Page, PageRequest
from fabriclens.model import units
from fabriclens.model.answers.reports import Episode
from fabriclens.model.dashboard_urls import stamp
from fabriclens.model.errors import BadInputError, NotFoundError

MOMENTS = 80


def fabric_page(request: PageRequest) -> Page:
    given = request.address.given
    if not (measure := MEASURES.get(given.get("measure", "load"))):
        raise BadInputError(f"there is no measure '{given['measure']}'; there are {', '.join(MEASURES)}")
    time = request.address.time("at") or min(request.span[1], request.last_sample)
    cluster = request.cluster_in(min(request.span[0], time - MOMENT_S), time)
    plan = plan_of(cluster.fabric.last_known(cluster.start, time))
    if not plan.topology.peers:
        nothing = "No cables are known at this time. Run lldpd and the agent, or import a cable list."
        return Page("Fabric", request.span, [components.empty_card("Links", nothing)])
    ends = [cluster.fabric.names.device(given[name]) for name in ("device", "through") if name in given]
    if unknown := [device for device in ends if device not in plan.order]:
        raise NotFoundError(f"no cable of {unknown[0]} is known at this time")
    focus = plan.between(ends[0], ends[-1]) if ends else []
    ports = plan.links_of(focus) if focus else list(plan.topology.peers)
    values = measure_links(cluster, plan.topology, ports, measure, time)
    drawn = cache(partial(_drawn, measure=measure))
    links = {port: drawn(float(f"{value:.4g}")) for port, value in values.items()}
    episodes = request.impact().episodes
    if inside := set(focus):
        episodes = [e for e in episodes if any(end and end.device in inside for end in (e.location, e.peer))]
    measures = {other.title: request.changed(measure=name) for name, other in MEASURES.items()}
    cables = (
        f"{units.count(len(ports) // 2, 'cable')}; a bundle has the colour of its worst. "
        "Click a group to open it, or a time; orange times hold episodes."
    )
    body = [
        components.card(
            f"{measure.title} in the minute up to {components.when(time)} UTC",
            components.choices(measures, measure.title, "Measure"),
            _moments(request, time, episodes),
            fabric_map(
                request,
                plan,
                links,
                _strokes(measure),
                request.changed,
                apart=focus if len(focus) == 1 else (),
            ),
            html.A("Back to the whole fabric", href=request.changed(device=None, through=None))
            if focus
            else None,
            note=cables,
        ),
        _worst(request, plan, values, measure, every=len(focus) == 1),
        components.card("Episodes here", components.episode_table(request, episodes[::-1]))
        if focus and episodes
        else None,
    ]
    title = "Fabric" if not focus else focus[0] if len(focus) == 1 else f"{focus[0]} to {focus[-1]}"
    return Page(title, request.span, body)


def _strokes(measure: Measure) -> list[Stroke]:
    """Wider as well as warmer, so that colour is never the only sign."""
    low, middle, high = (f"{units.number(band)} {measure.unit}".replace(" %", "%") for band in measure.bands)
    return [
        Stroke(f"under {low}", "rgba(138,147,160,0.35)", 1),
        Stroke("not measured", GREY, 1, "dot"),
        Stroke(f"from {low}", BLUE, 1.6),
        Stroke(f"from {middle}", ORANGE, 2.8),
        Stroke(f"from {high}", RED, 4.5, marked=True),
    ]


def _drawn(value: float, measure: Measure) -> Drawn:
    if math.isnan(value):
        return Drawn(1, 0, "not measured")
    band = bisect.bisect_right(measure.bands, value)
    return Drawn(band and band + 1, value, f"{measure.title}: {units.number(value)} {measure.unit}")


def _moments(request: PageRequest, chosen: float, episodes: Sequence[Episode]) -> Any:
    """A strip of the range to choose a time from, marked where episodes lie."""
    start, end = request.span
    width = (end - start) / MOMENTS
    worst: dict[int, Episode] = {}
    for episode in sorted(episodes, key=lambda episode: (bool(episode.victims), episode.gpu_hours)):
        first, last = (int((time - start) / width) for time in episode.span)
        worst |= dict.fromkeys(range(max(0, first), min(last + 1, MOMENTS)), episode)
    times = [start + (slot + 1) * width for slot in range(MOMENTS)]
    for slot, episode in worst.items():
        # In a long range, a slot's end would miss the burst in it.
        times[slot] = min(times[slot], episode.end.timestamp())
    strip = {
        "type": "bar",
        "x": [at(start + (slot + 0.5) * width) for slot in range(MOMENTS)],
        "y": [1] * MOMENTS,
        "marker": {"color": [ORANGE if slot in worst else FAINT for slot in range(MOMENTS)]},
        "hovertext": [text(f"Show {components.when(time)} UTC") for time in times],
        "hoverinfo": "text",
        "customdata": [request.changed(at=stamp(time)) for time in times],
    }
    layout = {
        "xaxis": time_axis(request.span) | {"showgrid": False, "title": None},
        "yaxis": label_axis([0.5], ["time"], range=[-0.3, 1.3]),
        "shapes": [shape("line", (chosen, chosen), (-0.3, 1.3), {"color": BLUE, "width": 3})],
        "bargap": 0.15,
        "margin": {"l": 56, "r": 12, "t": 4, "b": 36},
    }
    return chart("moments", [strip], layout, 66)


def _worst(
    request: PageRequest, plan: Plan, values: Mapping[Port, float], measure: Measure, *, every: bool
) -> Any:
    measured = sorted(
        (port for port in values if not math.isnan(values[port])), key=lambda port: -values[port]
    )
    rows = [
        (
            components.place_link(request, port.location),
            components.place_link(request, plan.topology.peers[port].location),
            units.number(values[port]),
        )
        for port in measured[: 256 if every else 10]
    ]
    unseen = len(values) - len(measured)
    note = f"{unseen:,} of {len(values):,} directions have no such sample in this minute." if unseen else ""
    table = html.Div(
        components.table(("From", "To", f"{measure.title} ({measure.unit})"), rows, 256), className="scrolls"
    )
    nothing = components.empty(
        "Nothing reported this measure then. Choose another, or see `fabriclens doctor`."
    )
    return components.card("Highest links", table if rows else nothing, note=note)
