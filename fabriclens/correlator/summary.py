"""A verdict in one or two sentences."""

from fabriclens.model import units
from fabriclens.model.verdict import Cause, Finding, Trend, Verdict

WEEK_S = 6 * 86_400


def summarise(verdict: Verdict, remark: str) -> str:
    """`remark` says why the status is unknown, or what a healthy job without a pace is doing."""
    job, findings = f"Job {verdict.job}", verdict.findings
    if verdict.status == "healthy":
        return f"{job} is healthy: {remark or 'it kept its usual pace, and nothing measured held it back'}."
    if verdict.status == "unknown":
        return f"Cannot tell whether job {verdict.job} is slow: {remark}."
    if verdict.status == "failed":
        return f"{job} failed{remark}."
    if verdict.status == "hung":
        return (
            f"{job} has been hung since {findings[0].intervals[-1].start:%H:%M:%S} UTC "
            f"because of {_root(findings[0])}."
        )
    first = findings[0]
    lead = f"{job} is slowed by" if first.lost_s is None else f"{job} lost {units.duration(first.lost_s)} to"
    more = f" {units.count(len(findings) - 1, 'more cause')} also cost it time." if len(findings) > 1 else ""
    return f"{lead} {_root(first)}.{more}" + (
        f" It is {describe_trend(verdict.trend, verdict)}." if verdict.trend else ""
    )


def _root(finding: Finding) -> str:
    named = finding.cause in (Cause.SLOW_RANK, Cause.STALLED_RANK, Cause.WORKLOAD_IMBALANCE) and finding.ranks
    ranks = f" ({units.ranks(finding.ranks)})" if named else ""
    shared = f", shared with {units.jobs(finding.aggressors)}" if finding.aggressors else ""
    return f"{finding}{ranks}{shared}"


def describe_trend(trend: Trend, verdict: Verdict) -> str:
    recent = (verdict.window.end - trend.since).total_seconds() < WEEK_S
    since = f"{trend.since:%A %H:%M}" if recent else f"{trend.since:%A %d %B %H:%M}"
    return f"{units.percent(trend.slower_by)} slower since {since} UTC" + (
        ", and drifting" if trend.shape == "drift" else ""
    )
