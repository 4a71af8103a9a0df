"""Pieces that pages share. Dash sets every string as text, never as markup."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from dash import html

from fabriclens.correlator.jobs.runs import Run
from fabriclens.dashboards.palette import look_of
from fabriclens.dashboards.request import PageRequest
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.reports import Episode
from fabriclens.model.answers.verdict import Location
from fabriclens.model.answers.wording import Sections
from fabriclens.model.causes import CABLE_CAUSES
from fabriclens.model.times import moment

INTO_RUN_S = 0.001  # a link's time is rounded to this, and must not fall before the run
AROUND_EPISODE_S = 900  # shown on each side of one that lies outside the range
_MARKS = {"good": "✓", "bad": "!", "unsure": "?"}


def card(title: str, *children: Any, note: str = "") -> Any:
    heading = [html.H2(units.printable(title)), html.P(note, className="note") if note else None]
    return html.Section([html.Header(heading), *children], className="card")


def columns(*cards: Any) -> Any:
    return html.Div(list(cards), className="columns")


def empty(text: str) -> Any:
    return html.P(units.printable(text), className="empty")


def empty_card(title: str, text: str) -> Any:
    return card(title, empty(text))


def banner(mood: str, headline: str, *more: Any) -> Any:
    text = html.Div([html.Strong(units.printable(headline)), *(html.P(line) for line in more if line)])
    return html.Section(
        [html.Span(_MARKS[mood], className="mark"), text], className=f"banner {mood}", role="status"
    )


def problem(cause: str, remedy: str) -> Any:
    return banner(
        "unsure",
        f"{units.sentence(cause).rstrip('.')}.",
        [remedy, " ", html.A("Back to the overview", href="/")],
    )


def tiles(values: Mapping[str, str]) -> Any:
    return html.Div(
        [html.Div([html.Strong(value), html.Span(label)]) for label, value in values.items()],
        className="tiles",
    )


def choices(links: Mapping[str, str], chosen: str, label: str) -> Any:
    options = [
        html.A(name, href=href, className="chosen" if name == chosen else "") for name, href in links.items()
    ]
    return html.Nav([html.Span(label), *options], className="choices")


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], most: int = 12, *, if_empty: str = "") -> Any:
    if if_empty and not rows:
        return empty(if_empty)
    body = [
        html.Tr([html.Td(units.printable(c) if isinstance(c, str) else c) for c in row])
        for row in rows[:most]
    ]
    shown = html.Table([html.Thead(html.Tr([html.Th(name) for name in header])), html.Tbody(body)])
    more = html.P(f"and {len(rows) - most:,} more", className="note") if len(rows) > most else None
    return html.Div([shown, more], className="table")


def sections(entries: Sections | Mapping[str, Sequence[Any]]) -> Any:
    rows = [
        [html.Dt(units.sentence(label)), *(html.Dd(line) for line in lines)]
        for label, lines in entries.items()
        if lines
    ]
    return html.Dl([cell for row in rows for cell in row])


def listed(items: Iterable[Any], most: int = 6) -> Any:
    every = list(items)
    more = [f" and {len(every) - most:,} more"] if len(every) > most else []
    return html.Span([part for item in every[:most] for part in (", ", item)][1:] + more or "-")


def job_link(request: PageRequest, job: str, name: str | None = None, at: float | None = None) -> Any:
    if job == ANOTHER_JOB:
        return job
    label = units.printable(f"{job} {units.shortened(name, 40)}" if name else job)
    return html.A(label, href=request.to("/job", job=job, at=at and f"{at:.3f}"))


def run_link(request: PageRequest, run: Run) -> Any:
    return job_link(request, run.job, run.name, run.start + INTO_RUN_S)


def place_link(request: PageRequest, place: Location | None) -> Any:
    if not place or not place.device:
        return "-"
    label = units.printable(str(place))
    return html.A(label, href=request.to_place(place)) if request.authorized.sees_all else label


def cable(request: PageRequest, cause: str, place: Location | None, peer: Location | None) -> Any:
    far = [" ↔ " if cause in CABLE_CAUSES else " → ", place_link(request, peer)] if peer else []
    return html.Span([place_link(request, place), *far])


def cause_label(cause: str) -> Any:
    look = look_of(cause)
    return html.Span(
        [html.I(className="swatch", style={"background": look.colour}), cause.replace("_", " ")],
        className="cause",
    )


def when(time: datetime | float) -> str:
    return f"{time if isinstance(time, datetime) else moment(time):%b %d %H:%M:%S}"


def span_in_words(start: float, end: float) -> str:
    first, last = moment(start), moment(end)
    until = f"{last:%H:%M:%S}" if first.date() == last.date() else f"{last:%Y-%m-%d %H:%M:%S}"
    return f"{first:%Y-%m-%d %H:%M:%S} to {until} UTC"


def middle(episode: Episode) -> float:
    return sum(episode.span) / 2


def lost(seconds: float | None) -> str:
    return "unknown" if seconds is None else units.duration(seconds)


def episode_table(request: PageRequest, episodes: Sequence[Episode], most: int = 12) -> Any:
    rows = [
        (
            html.A(when(episode.start), href=episode_link(request, episode)),
            units.duration((episode.end - episode.start).total_seconds()),
            cause_label(episode.cause),
            cable(request, episode.cause, episode.location, episode.peer),
            listed(
                html.Span([job_link(request, victim.job, at=middle(episode)), f" ({lost(victim.lost_s)})"])
                for victim in episode.victims
            ),
            listed(job_link(request, job, at=middle(episode)) for job in episode.aggressors),
            units.number(episode.gpu_hours),
        )
        for episode in episodes[:most]
    ]
    header = ("Start (UTC)", "Lasted", "Cause", "Where", "Victims (time lost)", "Caused by", "GPU-hours")
    return table(header, [*rows, *[()] * (len(episodes) - len(rows))], most, if_empty="No episode is known.")


def episode_link(request: PageRequest, episode: Episode) -> str:
    start, end = episode.span
    around = {"from": f"{start - AROUND_EPISODE_S:.0f}", "to": f"{end + AROUND_EPISODE_S:.0f}"}
    return request.to("/timeline", episode=episode.id, **(around if end < request.span[0] else {}))
