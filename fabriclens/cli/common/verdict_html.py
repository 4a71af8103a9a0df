"""A verdict as one HTML file with no script and nothing to load, for a ticket."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from fabriclens import __version__
from fabriclens.model import units
from fabriclens.model.answers import wording
from fabriclens.model.answers.verdict import StepPace, Verdict

WIDTH, HEIGHT = 800, 110


@dataclass(frozen=True)
class Box:
    x: float
    width: float
    height: float = HEIGHT


def verdict_html(verdict: Verdict) -> str:
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["printable"] = units.printable
    template = pages.from_string(Path(__file__).with_name("verdict.html").read_text(encoding="utf-8"))
    charts = [(pace, _bars(pace), _shades(pace, verdict)) for pace in verdict.pace]
    return template.render(
        verdict=verdict, wording=wording, charts=charts, width=WIDTH, height=HEIGHT, version=__version__
    )


def _bars(pace: StepPace) -> list[Box]:
    worst, width = 1.2 * max([1.6, *filter(None, pace.slowness)]), WIDTH / max(1, len(pace.slowness))
    return [
        Box(round(position * width, 1), round(width - 1, 1), round(HEIGHT * value / worst, 1))
        for position, value in enumerate(pace.slowness)
        if value is not None
    ]


def _shades(pace: StepPace, verdict: Verdict) -> list[Box]:
    scale = WIDTH / max(pace.window.seconds, 1e-3)
    return [
        Box(
            round((span.start - pace.window.start).total_seconds() * scale, 1),
            round(max(2, span.seconds * scale), 1),
        )
        for finding in verdict.findings
        for span in finding.intervals
    ]
