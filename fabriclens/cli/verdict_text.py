"""A verdict on one screen, ending in what to do."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import typer

from fabriclens.model import units
from fabriclens.model.verdict import Finding, StepPace, Verdict

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {"healthy": "green", "unknown": "yellow"}
MOST_INTERVALS = 5


def print_verdict(verdict: Verdict) -> None:
    width = min(120, max(60, shutil.get_terminal_size().columns)) if sys.stdout.isatty() else 120
    typer.secho(_wrapped("", verdict.summary, width), bold=True, fg=_COLOURS.get(verdict.status, "red"))
    for line in _lines(verdict, width):
        print(line)


def _lines(verdict: Verdict, width: int) -> Iterator[str]:
    window = verdict.window
    facts: list[object] = [verdict.name, verdict.user, verdict.hosts and units.count(verdict.hosts, "host")]
    facts += [
        verdict.gpus and units.count(verdict.gpus, "GPU"),
        verdict.steps and f"step {units.listing(verdict.steps)}",
    ]
    facts.append(f"{units.duration(window.seconds)} from {window.start:%Y-%m-%d %H:%M:%S} UTC")
    yield _wrapped("", ", ".join(str(fact) for fact in facts if fact), width)
    if verdict.pace:
        yield ""
    for pace in verdict.pace[-4:]:
        yield units.printable(_spark(pace, named=len(verdict.pace) > 1))
    for number, finding in enumerate(verdict.findings, start=1):
        yield ""
        yield from _finding(number, finding, window.seconds > 86_400, width)
    yield ""
    yield from _section("Changed     ", verdict.trend.changes if verdict.trend else [], width)
    yield from _section("Compared    ", _comparison(verdict), width)
    yield from _section("Ruled out   ", verdict.ruled_out, width)
    yield from _section("Not seen    ", verdict.blind_spots, width)


def _spark(pace: StepPace, *, named: bool) -> str:
    worst = max((value for value in pace.slowness if value is not None), default=1)
    step = (max(worst, 1.6) - 1) / 6
    bars = "".join(
        " " if value is None else _BARS[max(0, min(7, 1 + round((value - 1) / step)))]
        for value in pace.slowness
    )
    if pace.usual_s:
        scale = f"{units.duration(pace.usual_s)} usual, {units.duration(pace.usual_s * worst)} at worst"
    else:
        scale = (
            f"from {'NIC throughput' if pace.signal == 'throughput' else pace.signal}; "
            f"{worst:.2f}x the usual at worst"
        )
    label = f"step {pace.step}" if named else "iteration" if pace.usual_s else "slowness"
    return f"  {label:<9} {bars}  {scale}"


def _finding(number: int, finding: Finding, dated: bool, width: int) -> Iterator[str]:
    title = str(finding)
    details = [f"{finding.mechanism}"] if finding.mechanism else []
    details += [units.count(len(finding.intervals), "burst")] if len(finding.intervals) > 1 else []
    details += [f"{units.duration(finding.lost_s)} lost"] if finding.lost_s is not None else []
    heading = ", ".join([f"{title[0].upper()}{title[1:]} ({finding.confidence} confidence)", *details])
    yield _wrapped(f"{number}. ", heading, width)
    form = "%b %d %H:%M:%S" if dated else "%H:%M:%S"
    times = [f"{span.start:{form}}-{span.end:{form}}" for span in finding.intervals]
    for label, lines in (
        ("when", [units.listing(times, MOST_INTERVALS)]),
        ("ranks", [units.ranges(finding.ranks)]),
        ("shared", [f"with {units.jobs(finding.aggressors)}"] if finding.aggressors else []),
        ("evidence", finding.evidence),
        ("do this", [finding.action]),
    ):
        yield from _section(f"     {label:<10}", [line for line in lines if line], width)


def _comparison(verdict: Verdict) -> list[str]:
    if not (other := verdict.baseline):
        return []
    line = f"with job {other.job} of {other.run_start:%Y-%m-%d %H:%M}"
    if other.same_work is False:
        line += ", which sent other amounts per iteration"
    if other.slower_by is not None:
        line += f": {units.percent(abs(other.slower_by))} {'slower' if other.slower_by > 0 else 'faster'} now"
    hosts = (("new hosts", other.new_hosts), ("no longer on", other.dropped_hosts))
    return [line, *(f"{what}: {units.listing(names, 8)}" for what, names in hosts if names), *other.settings]


def _section(label: str, lines: Sequence[str], width: int) -> Iterator[str]:
    for position, line in enumerate(lines):
        yield _wrapped(label if position == 0 else " " * len(label), line, width)


def _wrapped(label: str, text: str, width: int) -> str:
    indent = " " * (len(label) + 2 * bool(label))
    return textwrap.fill(
        units.printable(text),
        width,
        initial_indent=label,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
