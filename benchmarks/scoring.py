"""Compare verdicts with labels."""

import statistics
from collections import defaultdict

from fabriclens.model.answers.verdict import Finding, Verdict
from fabriclens.model.causes import NETWORK_CAUSES


def matches(finding: Finding, fault: dict) -> bool:
    portless = fault.get("or_without_port") and not (finding.location and finding.location.port)
    right_place = bool(portless) or _is_at(finding, fault)
    right_ranks = finding.ranks == fault.get("ranks", finding.ranks)
    return finding.cause in fault["causes"] and right_ranks and (right_place or not fault["locations"])


def _is_at(finding, fault):
    place = finding.location.model_dump() if finding.location else {}
    return any(
        all(_plain(key, place.get(key)) == _plain(key, value) for key, value in one.items())
        for one in fault["locations"]
    )


def _plain(key, value):
    """Any source's spelling of a device will do."""
    return str(value).lower().partition(".")[0] if key == "device" else str(value)


def _accuses_the_innocent(finding, faults):
    """It names a place, a rank or a job that has no part in any fault."""
    if hits := [fault for fault in faults if matches(finding, fault)]:
        return all(set(finding.aggressors) - set(hit.get("aggressors", finding.aggressors)) for hit in hits)
    if finding.location and finding.location.device:
        return not any(_is_at(finding, fault) for fault in faults)
    # The ranks of a finding about the network are its victims.
    return bool(finding.aggressors or (finding.ranks and finding.cause not in NETWORK_CAUSES))


def mark(verdict: Verdict, truth: dict) -> dict:
    """The measures that apply to this job: True or False for a count, a number for a median.

    A measure of findings is a list, with an entry for each.
    """
    findings, faults = verdict.findings, truth["faults"]
    marks = {"status right": verdict.status in truth["status"]}
    marks["false accusation"] = any(_accuses_the_innocent(finding, faults) for finding in findings)
    for finding in findings:
        right = any(matches(finding, fault) for fault in faults)
        marks.setdefault(f"right at {finding.confidence} confidence", []).append(right)
    if not any(NETWORK_CAUSES & set(fault["causes"]) for fault in faults):
        marks["network blamed wrongly"] = any(finding.cause in NETWORK_CAUSES for finding in findings)
    if not faults:
        return marks | {"false alarm": bool(findings) or verdict.status in ("slow", "hung")}
    hit = next((fault for fault in faults if findings and matches(findings[0], fault)), None)
    marks["first finding right"] = hit is not None
    marks["all faults found"] = all(any(matches(finding, fault) for finding in findings) for fault in faults)
    marks["extra findings"] = any(
        not any(matches(finding, fault) for fault in faults) for finding in findings
    )
    if hit:
        marks["high among right firsts"] = findings[0].confidence == "high"
    if hit and hit.get("intervals"):
        true = _seconds(hit["intervals"])
        said = _seconds((span.start.timestamp(), span.end.timestamp()) for span in findings[0].intervals)
        marks["interval overlap"] = len(true & said) / len(true | said)
    if hit and hit.get("lost_s"):
        marks["lost time given"] = findings[0].lost_s is not None
        if findings[0].lost_s is not None:
            marks["lost time error"] = abs(findings[0].lost_s / hit["lost_s"] - 1)
    if hit and "aggressors" in hit:
        marks["aggressors right"] = findings[0].aggressors == hit["aggressors"]
    return marks


def _seconds(spans):
    return {second for start, end in spans for second in range(round(start), round(end))}


def totals(all_marks) -> dict[str, tuple[float, int]]:
    """Each measure's share or median, and the number of jobs or findings that it applies to."""
    values = defaultdict(list)
    for marks in all_marks:
        for name, value in marks.items():
            values[name] += value if isinstance(value, list) else [value]
    return {
        name: ((statistics.fmean if isinstance(found[0], bool) else statistics.median)(found), len(found))
        for name, found in sorted(values.items())
    }
