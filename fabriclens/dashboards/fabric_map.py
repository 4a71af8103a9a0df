"""Draw devices by tier, and each bundle of links in the style of its worst."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fabriclens.correlator.topology.graph import Port
from fabriclens.dashboards.charts import Figure, chart, label_axis, text
from fabriclens.dashboards.grouping import Group, Plan
from fabriclens.dashboards.palette import GREY, RED
from fabriclens.dashboards.request import PageRequest
from fabriclens.model import units

TIER_PX = 135
_TIER_NAMES = ("hosts", "leaves", "spines", "cores")


@dataclass(frozen=True)
class Stroke:
    label: str
    colour: str
    width: float
    dash: str = "solid"
    marked: bool = False


@dataclass(frozen=True)
class Drawn:
    """One directed link."""

    stroke: int
    """Of a bundle's links, the one with the latest stroke, and then the highest value, stands for all."""
    value: float
    note: str


def fabric_map(
    request: PageRequest,
    plan: Plan,
    links: Mapping[Port, Drawn],
    strokes: Sequence[Stroke],
    link_to: Callable[..., str],
    apart: Collection[str] = (),
    culprits: Collection[str] = (),
) -> Any:
    peers = plan.topology.peers
    groups = plan.groups({end.device for port in links for end in (port, peers[port])}, {*apart, *culprits})
    group_of = {device: number for number, group in enumerate(groups) for device in group.devices}
    rows = defaultdict(list)
    for number, group in enumerate(groups):
        rows[group.tier].append(number)
    xs = {number: (position + 0.5) / len(row) for row in rows.values() for position, number in enumerate(row)}
    bundles = defaultdict(list)
    for port in links:
        one, other = group_of[port.device], group_of[peers[port].device]
        bundles[(one, other) if one < other else (other, one)].append(port)

    lines: list[Figure] = [_line(stroke) for stroke in strokes]
    handles: list[Figure] = [_handles(stroke) for stroke in strokes]
    for (low, high), ports in bundles.items():
        worst = max(ports, key=lambda port: (links[port].stroke, links[port].value))
        line, handle = lines[links[worst].stroke], handles[links[worst].stroke]
        line["x"] += [xs[low], xs[high], None]
        line["y"] += [groups[low].tier, groups[high].tier, None]
        # Off the middle, where the links of a full mesh cross.
        handle["x"].append(0.62 * xs[low] + 0.38 * xs[high])
        handle["y"].append(0.62 * groups[low].tier + 0.38 * groups[high].tier)
        cables = len({min(port, peers[port]) for port in ports})
        more = [f"the worst of {cables:,} cables"] if cables > 1 else []
        handle["hovertext"].append(text(plan.topology.describe(worst), links[worst].note, *more))
        handle["customdata"].append(request.to_place(worst.location))
    is_culprit = [group.devices[0] in culprits for group in groups]
    nodes = {
        "type": "scatter",
        "mode": "markers",
        "x": [xs[number] for number in range(len(groups))],
        "y": [group.tier for group in groups],
        "hovertext": [text(units.listing(group.devices, 6), "Click to open") for group in groups],
        "hoverinfo": "text",
        "customdata": [link_to(**group.ends) for group in groups],
        "showlegend": False,
        "marker": {
            "symbol": ["circle" if group.tier == 0 else "square" for group in groups],
            "size": [14 if len(group.devices) == 1 else 20 for group in groups],
            "color": [RED if marked else GREY for marked in is_culprit],
            "opacity": 1,
            "line": {"width": 0},
        },
    }
    tiers = sorted(rows)
    names = [_TIER_NAMES[tier] if tier < len(_TIER_NAMES) else f"tier {tier}" for tier in tiers]
    layout = {
        "xaxis": {"visible": False, "range": [0, 1], "fixedrange": True},
        "yaxis": label_axis(tiers, names, range=[tiers[0] - 0.4, tiers[-1] + 0.35]),
        "annotations": [
            _label(group, xs[n], above=group.tier == tiers[-1]) for n, group in enumerate(groups)
        ],
        "showlegend": True,
        "margin": {"l": 56, "r": 8, "t": 30, "b": 4},
    }
    # A trace without points would be left out of the legend.
    drawn = [*(line if line["x"] else line | {"x": [None], "y": [None]} for line in lines), *handles]
    return chart("map", [*drawn, nodes], layout, TIER_PX * (tiers[-1] - tiers[0]) + 140)


def _line(stroke: Stroke) -> Figure:
    style = {"color": stroke.colour, "width": stroke.width, "dash": stroke.dash}
    return {
        "type": "scatter",
        "mode": "lines",
        "name": text(stroke.label),
        "x": [],
        "y": [],
        "line": style,
        "hoverinfo": "skip",
    }


def _handles(stroke: Stroke) -> Figure:
    marker = {
        "color": stroke.colour,
        "size": 13 if stroke.marked else 7,
        "symbol": "diamond",
        "opacity": int(stroke.marked),
    }
    points: Figure = {"x": [], "y": [], "hovertext": [], "customdata": []}
    return points | {
        "type": "scatter",
        "mode": "markers",
        "marker": marker,
        "hoverinfo": "text",
        "showlegend": False,
    }


def _label(group: Group, x: float, *, above: bool) -> Figure:
    first, *others = group.devices
    # Names differ at their end.
    lines = [first if len(first) <= 11 else f"…{first[-10:]}", *([f"+{len(others):,}"] if others else [])]
    return {
        "x": x,
        "y": group.tier,
        "text": text(*lines),
        "showarrow": False,
        "yanchor": "bottom" if above else "top",
        "yshift": 10 if above else -10,
        "font": {"size": 11},
        "bgcolor": "#fff",
    }
