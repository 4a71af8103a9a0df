"""Jobs against time, with the episodes that hit them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dash import html

from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.timegrid import Span
from fabriclens.dashboards import components
from fabriclens.dashboards.charts import Figure, at, chart, label_axis, shape, text, time_axis, visible
from fabriclens.dashboards.palette import FAINT, GREY, look_of
from fabriclens.dashboards.request import Page, PageRequest
from fabriclens.model import units
from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.reports import Episode
from fabriclens.model.causes import cause_in_words

ROWS_PER_PAGE, ROW_PX = 30, 30
NO_VICTIM = ""


def timeline_page(request: PageRequest) -> Page:
    impact, runs = request.impact(), request.runs
    episodes = sorted(impact.episodes, key=lambda e: (-e.gpu_hours, -e.lost_s, not e.victims))
    chosen_id = request.address.given.get("episode")
    chosen = next((episode for episode in episodes if episode.id == chosen_id), None)
    if not runs and not episodes:
        nothing = "No job and no episode is known in this range. Widen it, or run `fabriclens collect`."
        return Page("Timeline", request.span, [components.empty_card("Jobs and episodes", nothing)])
    involved = [job for e in episodes for job in (*(victim.job for victim in e.victims), *e.aggressors)]
    costs: dict[str, float] = defaultdict(float)
    for victim in (victim for episode in episodes for victim in episode.victims):
        costs[victim.job] += (victim.lost_s or 0) * max(1, victim.gpus)
    involved = [job for job in involved if job != ANOTHER_JOB]
    involved.sort(key=lambda job: -costs[job])
    jobs = list(dict.fromkeys([*involved, *(run.job for run in reversed(runs))]))
    pages = max(1, math.ceil(len(jobs) / ROWS_PER_PAGE))
    asked = request.address.given.get("page", "")
    page = min(max(1, int(asked) if asked.isdecimal() and len(asked) < 9 else 1), pages)
    rows = jobs[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
    rows += [NO_VICTIM] if any(not episode.victims for episode in episodes) else []
    near = sorted({1, pages, *range(max(1, page - 3), min(pages, page + 3) + 1)})
    paging = components.choices(
        {str(n): request.changed(page=n) for n in near},
        str(page),
        f"{len(jobs):,} jobs, the hardest hit first",
    )
    gone = components.banner("unsure", "That episode is not in this range, or later data has corrected it.")
    body = [
        components.card(
            "Jobs and episodes",
            _chart(request, rows, runs, episodes, chosen),
            paging if pages > 1 else None,
            note=" ".join(["Click an episode or a job. Drag to zoom.", *impact.blind_spots]),
        ),
        _details(request, chosen, runs) if chosen else gone if chosen_id else None,
        components.card("The costliest episodes", components.episode_table(request, episodes))
        if episodes
        else None,
    ]
    return Page("Timeline", request.span, body)


def _bars(name: str, width: float, marker: Figure) -> Figure:
    points: Figure = {"base": [], "x": [], "y": [], "hovertext": [], "customdata": []}
    return points | {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "width": width,
        "marker": marker,
        "hoverinfo": "text",
    }


def _add(bars: Figure, row: int, span: Span, hover: str, href: str) -> None:
    values = (at(span[0]), 1000 * (span[1] - span[0]), row, hover, href)
    for key, value in zip(("base", "x", "y", "hovertext", "customdata"), values, strict=True):
        bars[key].append(value)


def _chart(
    request: PageRequest,
    rows: list[str],
    runs: Sequence[Run],
    episodes: Sequence[Episode],
    chosen: Episode | None,
) -> Any:
    row_of, names = {job: row for row, job in enumerate(rows)}, {run.job: run.name or "" for run in runs}
    running = _bars("running", 0.7, {"color": FAINT})
    for run in runs:
        if run.job in row_of:
            # Nothing is known of a job after the last sample.
            life = visible(
                (run.start, min(run.end, max(request.last_sample, run.observed or 0))), request.span
            )
            about = text(f"Job {run.job} {units.shortened(run.name or '', 60)}", run.user or "")
            href = request.to("/job", job=run.job, at=f"{run.start + components.INTO_RUN_S:.3f}")
            _add(running, row_of[run.job], life, about, href)
    causing = _bars("causing congestion", 0.26, {"color": GREY})
    by_cause: dict[str, Figure] = {}
    taken: dict[tuple[str, str], list[Span]] = defaultdict(list)
    outlines = []
    for episode in sorted(episodes, key=lambda episode: episode is not chosen):
        span = visible(episode.span, request.span)
        look = look_of(episode.cause)
        marker = {"color": look.colour, "pattern": {"shape": look.pattern, "size": 5, "fillmode": "overlay"}}
        own = by_cause.setdefault(episode.cause, _bars(episode.cause.replace("_", " "), 0.7, marker))
        hit = [victim.job for victim in episode.victims] or [NO_VICTIM]
        for bars, job in [*((own, job) for job in hit), *((causing, job) for job in episode.aggressors)]:
            # In a long range many share a few pixels; the costliest stands for them.
            centre, others = (span[0] + span[1]) / 2, taken[job, bars["name"]]
            if job in row_of and not any(a <= centre <= b for a, b in others):
                others.append(span)
                _add(bars, row_of[job], span, _hover(episode), request.changed(episode=episode.id))
                outlines += [_outline(row_of[job], span)] if episode is chosen else []
    labels = [
        text(units.shortened(f"{job} {names.get(job, '')}", 24)) if job else "no job slowed" for job in rows
    ]
    layout = {
        "barmode": "overlay",
        "showlegend": True,
        "shapes": outlines,
        "xaxis": time_axis(request.span),
        "yaxis": label_axis(
            range(len(rows)), labels, range=[len(rows) - 0.4, -0.6], ticklabelstandoff=8, automargin=True
        ),
    }
    traces = [bars for bars in (running, causing, *by_cause.values()) if bars["x"]]
    return chart("timeline", traces, layout, ROW_PX * len(rows) + 110)


def _outline(row: int, span: Span) -> Figure:
    return shape("rect", span, (row - 0.45, row + 0.45), {"color": GREY, "width": 2})


def _hover(episode: Episode) -> str:
    length = units.duration((episode.end - episode.start).total_seconds())
    return text(_title(episode), f"{length} from {components.when(episode.start)} UTC")


def _title(episode: Episode) -> str:
    return units.sentence(cause_in_words(episode.cause)) + (
        f" on {episode.location}" if episode.location else ""
    )


def _details(request: PageRequest, episode: Episode, runs: Sequence[Run]) -> Any:
    names, middle = {run.job: run.name for run in runs}, components.middle(episode)
    victims: list[Any] = [
        [
            components.job_link(request, v.job, names.get(v.job), middle),
            f": time lost {components.lost(v.lost_s)}"
            + (f", on {units.count(v.gpus, 'GPU')}" if v.gpus else ""),
        ]
        for v in episode.victims
    ]
    entries: dict[str, Sequence[Any]] = {
        "root": [components.cable(request, episode.cause, episode.location, episode.peer)]
        if episode.location
        else [],
        "when": [components.span_in_words(*episode.span)],
        "victims": victims or ["No job is known to have been slowed."],
        "aggressors": [
            components.job_link(request, job, names.get(job), middle) for job in episode.aggressors
        ],
        "evidence": episode.evidence,
        "do this": [episode.action] if episode.action else [],
    }
    sure = f"{episode.confidence} confidence" if episode.confidence else ""
    return html.Div(components.card(_title(episode), components.sections(entries), note=sure), id="episode")
