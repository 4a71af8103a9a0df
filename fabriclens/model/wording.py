"""The parts of a verdict in words, the same in a terminal, a report and the dashboard."""

from fabriclens.model import units
from fabriclens.model.verdict import Finding, StepPace, Verdict

MOST_INTERVALS = 5
Sections = dict[str, list[str]]


def facts(verdict: Verdict) -> str:
    window = verdict.window
    parts: list[object] = [
        verdict.name,
        verdict.user,
        verdict.hosts and units.count(verdict.hosts, "host"),
        verdict.gpus and units.count(verdict.gpus, "GPU"),
        verdict.steps and f"step {units.listing(verdict.steps)}",
        f"{units.duration(window.seconds)} from {window.start:%Y-%m-%d %H:%M:%S} UTC",
    ]
    return ", ".join(str(part) for part in parts if part)


def pace_scale(pace: StepPace) -> str:
    worst = max((value for value in pace.slowness if value is not None), default=1)
    if pace.usual_s:
        return f"{units.duration(pace.usual_s)} usual, {units.duration(pace.usual_s * worst)} at worst"
    signal = "NIC throughput" if pace.signal == "throughput" else pace.signal
    return f"from {signal}; {worst:.2f}x the usual at worst"


def qualifiers(finding: Finding) -> str:
    """What follows a finding's name in its heading."""
    details = [finding.mechanism] if finding.mechanism else []
    details += [units.count(len(finding.intervals), "burst")] if len(finding.intervals) > 1 else []
    details += [f"{units.duration(finding.lost_s)} lost"] if finding.lost_s is not None else []
    return ", ".join([f"({finding.confidence} confidence)", *details])


def heading(finding: Finding) -> str:
    return f"{units.sentence(str(finding))} {qualifiers(finding)}"


def finding_sections(finding: Finding, verdict: Verdict) -> Sections:
    form = "%b %d %H:%M:%S" if verdict.window.seconds > 86_400 else "%H:%M:%S"
    times = [f"{span.start:{form}}-{span.end:{form}}" for span in finding.intervals]
    return _filled(
        {
            "when": [units.listing(times, MOST_INTERVALS)],
            "ranks": [units.ranges(finding.ranks)],
            "shared": [f"with {units.jobs(finding.aggressors)}"] if finding.aggressors else [],
            "evidence": finding.evidence,
            "do this": [finding.action],
        }
    )


def closing_sections(verdict: Verdict) -> Sections:
    return _filled(
        {
            "Changed": verdict.trend.changes if verdict.trend else [],
            "Compared": _comparison(verdict),
            "Ruled out": verdict.ruled_out,
            "Not seen": verdict.blind_spots,
        }
    )


def _filled(sections: Sections) -> Sections:
    return {label: kept for label, lines in sections.items() if (kept := [line for line in lines if line])}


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
