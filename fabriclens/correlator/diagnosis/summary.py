"""A verdict in one or two sentences."""

from fabriclens.model import units
from fabriclens.model.answers.verdict import Finding, Trend, Verdict
from fabriclens.model.causes import ENDED_FROM_OUTSIDE, Cause, traits_of

WEEKDAY_SUFFICES_S = 6 * 86_400  # Further back, a weekday's name could mean two days.


def summarise(verdict: Verdict, remark: str) -> str:
    """`remark` says why the status is unknown, what a healthy job did, or when a job failed.

    One that begins with a colon tells what was seen, in place of what cannot be told.
    """
    job, findings = f"Job {verdict.job}", verdict.findings
    if verdict.status == "healthy":
        return f"{job} is healthy: {remark or 'it kept its usual pace, and nothing measured held it back'}."
    if verdict.status == "unknown" and remark.startswith(":"):
        return f"{job}{remark}."
    if verdict.status == "unknown":
        return f"Cannot tell whether job {verdict.job} is slow: {remark}."
    if verdict.status in ("failed", "hung") and findings and findings[0].title:
        verb = "was stopped" if findings[0].cause in ENDED_FROM_OUTSIDE else verdict.status
        ended = " ".join(filter(None, (job, verb, remark)))
        return f"{ended} because of {_root(findings[0])}.{_earlier_losses(findings[1:])}"
    if verdict.status == "failed":
        return f"{job} failed{f' {remark}' * bool(remark)}."
    if verdict.status == "hung":
        return (
            f"{job} has been hung since {findings[0].intervals[-1].start:%H:%M:%S} UTC "
            f"because of {_root(findings[0])}.{_earlier_losses(findings[1:])}"
        )
    first = findings[0]
    unmeasured = f"{job} {'may be' if first.confidence == 'low' else 'is'} slowed by"
    if first.cause == Cause.DATA_CORRUPTION:
        unmeasured = f"{job} gave"
    lead = unmeasured if first.lost_s is None else f"{job} lost {units.duration(first.lost_s)} to"
    more = f" {units.count(len(findings) - 1, 'more cause')} also cost it time." if len(findings) > 1 else ""
    trend = f" It is {_describe_trend(verdict.trend, verdict)}." if verdict.trend else ""
    return f"{lead} {_root(first)}.{more}{trend}"


def _earlier_losses(findings: list[Finding]) -> str:
    first = next((finding for finding in findings if finding.lost_s is not None), None)
    return f" Before that it lost {units.duration(first.lost_s or 0)} to {first}." if first else ""


def _root(finding: Finding) -> str:
    of_ranks = traits_of(finding.cause).of_ranks
    named = (of_ranks or finding.signature) and finding.cause != Cause.TRANSPORT_FALLBACK and finding.ranks
    ranks = f" ({units.ranks(finding.ranks)})" if named else ""
    if ranks and str(finding).endswith(")"):
        ranks = f" on {units.ranks(finding.ranks)}"
    shared = f", shared with {units.jobs(finding.aggressors)}" if finding.aggressors else ""
    return f"{finding}{ranks}{shared}"


def _describe_trend(trend: Trend, verdict: Verdict) -> str:
    recent = (verdict.window.end - trend.since).total_seconds() < WEEKDAY_SUFFICES_S
    since = f"{trend.since:%A %H:%M}" if recent else f"{trend.since:%A %d %B %H:%M}"
    drifting = ", and drifting" if trend.shape == "drift" else ""
    return f"{units.percent(trend.slower_by)} slower since {since} UTC{drifting}"
