"""A user's first page: their jobs, and what slowed them."""

import math

from fabriclens.dashboards import components
from fabriclens.dashboards.pages.overview import slowed_jobs
from fabriclens.dashboards.request import Page, PageRequest


def own_jobs_page(request: PageRequest) -> Page:
    rows = [
        (
            components.run_link(request, run),
            components.when(run.start),
            components.when(run.end) if math.isfinite(run.end) else "running",
            run.state or "-",
        )
        for run in reversed(request.runs)
    ]
    none = "None is known in this range. Choose another above, or search for its id."
    table = components.table(("Job", "Start (UTC)", "End", "State"), rows, 100, if_empty=none)
    body = [
        slowed_jobs(request, request.impact()),
        components.card("Your jobs", table, note="Open one for its verdict."),
    ]
    return Page(f"Jobs of {request.caller.name or request.caller.uid}", request.span, body)
