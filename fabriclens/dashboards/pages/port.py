"""One cable: the counters of both its ends, the jobs on it, and its history."""

from typing import Any

import numpy as np
from dash import html

from fabriclens.correlator.views.fabric import PortView, view_port
from fabriclens.correlator.views.panels import Panel
from fabriclens.dashboards import components
from fabriclens.dashboards.charts import stacked
from fabriclens.dashboards.request import Page, PageRequest
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location

HISTORY_S = 30 * 86_400
_KNOWN_AS = {
    "seen": "seen in sampled flows",
    "routed": "routed over it",
    "possible": "one of its equal-cost paths",
}


def port_page(request: PageRequest) -> Page:
    start, end = request.span
    view = view_port(
        request.cluster_in(start, end), request.address.needed("device"), request.address.needed("port")
    )
    history = request.impact((min(start, end - HISTORY_S), end), device=view.port.device, port=view.port.name)
    current = [episode for episode in history.episodes if episode.end.timestamp() >= start]
    shaded = [(e.cause, e.span) for e in current]
    changing = [panel for panel in view.panels if not panel.is_flat]
    steady = "; ".join(_steady(panel) for panel in view.panels if panel.is_flat)
    far = (
        ["Cabled to ", components.place_link(request, view.peer.location)]
        if view.peer
        else ["Its cable is not known"]
    )
    far += [f" at {units.number(view.gbps)} Gb/s" if view.gbps else "", ". All ports of "]
    far += [components.place_link(request, Location(device=view.port.device)), "."]
    if current:
        hours = sum(episode.gpu_hours for episode in current)
        cost = f", costing {units.number(hours)} GPU-hours" if hours else ""
        mood = "bad" if any(e.victims for e in current) else "unsure"
        headline = f"{units.count(len(current), 'episode')} in this range{cost}."
    elif not view.panels:
        mood, headline = "unsure", "Cannot tell: neither end has sent counters in this range."
    elif history.blind_spots:
        mood, headline = "unsure", "Cannot tell: it is still being analysed."
    else:
        mood, headline = "good", "No episode in the samples of this range."
    nothing = components.empty(
        "No counter changed." if view.panels else "Widen the range, or see `fabriclens doctor`."
    )
    past = components.episode_table(request, history.episodes[::-1], 20)
    body = [
        components.banner(mood, headline, far),
        components.card(
            "Both ends",
            stacked("port", request.span, changing, shaded) if changing else nothing,
            html.P(f"Steady: {steady}.", className="note") if steady else None,
            note="Episodes are shaded; a gap is missing data. Drag to zoom.",
        ),
        _tenants(request, view, {victim.job for episode in current for victim in episode.victims}),
        components.card("History", past, note=f"The {units.duration(HISTORY_S)} up to the range's end."),
    ]
    return Page(str(view.port), request.span, body)


def _steady(panel: Panel) -> str:
    value = float(np.nanmax(next(iter(panel.curves.values()))))
    return f"{panel.title} {units.number(value)}" + (f" {panel.unit}" if value else "")


def _tenants(request: PageRequest, view: PortView, victims: set[str]) -> Any:
    rows = [
        (
            components.run_link(request, it.run),
            it.run.user or "-",
            "both ways" if it.outward and it.inward else "out" if it.outward else "in",
            _KNOWN_AS[it.basis],
            "slowed" if it.run.job in victims else "-",
        )
        for it in sorted(
            view.tenants, key=lambda it: (it.run.job not in victims, it.basis == "possible", -it.run.start)
        )
    ]
    none = "No known job crosses it in this range."
    table = components.table(("Job", "User", "Direction", "Known as", "Harm"), rows, 30, if_empty=none)
    return components.card("Jobs on it", table)
