"""Runs of nccl-tests: a host that is in every bad one, and bandwidth that falls as messages grow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fabriclens.correlator.training.step_log import StepLog
from fabriclens.model import units
from fabriclens.model.answers.verdict import Confidence, Finding, Location
from fabriclens.model.causes import Cause
from fabriclens.store.queries.job_logs import BandwidthRow

SLOW_SHARE = 0.8  # of the best run; sound nodes differ by a few per cent
BEST_QUANTILE, MANY_RUNS = 0.9, 10  # among many runs, the very best may be a fluke
# Bandwidth rises with the size of the messages and then stays. Smaller ones measure latency.
FALLEN_SHARE, LARGE_BYTES = 0.5, 1 << 20


@dataclass(frozen=True)
class _Run:
    rows: list[BandwidthRow]

    @property
    def hosts(self) -> frozenset[str]:
        return frozenset(self.rows[0].hosts.split(",")) - {""}

    @property
    def peak(self) -> BandwidthRow:
        return max(self.rows, key=lambda row: row.busbw_gbs)

    @property
    def gbs(self) -> float:
        """At the largest size."""
        return self.rows[-1].busbw_gbs


def judge_bandwidth(log: StepLog) -> tuple[list[Finding], str, bool]:
    """The findings, what was measured in words, and whether the runs could be compared."""
    by_run: dict[str, list[BandwidthRow]] = defaultdict(list)
    for row in log.bandwidth:
        by_run[row.run].append(row)
    tests = [_Run(rows) for rows in by_run.values()]
    alike: dict[object, list[_Run]] = defaultdict(list)
    for run in tests:
        alike[run.rows[0].test, run.rows[0].ranks, len(run.hosts), run.rows[-1].bytes].append(run)
    findings = _corrupting_hosts(log, tests)
    compared = [runs for runs in alike.values() if len({run.hosts for run in runs}) > 1]
    for runs in compared:
        known = {finding.location for finding in findings if finding.cause == Cause.LOW_BANDWIDTH}
        findings += [finding for finding in _slow_hosts(log, runs) if finding.location not in known]
    if not any(finding.cause == Cause.LOW_BANDWIDTH for finding in findings):
        findings += _falling_bandwidth(log, tests)
    speeds = sorted(run.gbs for run in max(alike.values(), key=len))
    is_one_speed = _gbs(speeds[0]) == _gbs(speeds[-1])
    reach = _gbs(speeds[0]) if is_one_speed else f"{speeds[0]:.3g} to {_gbs(speeds[-1])}"
    measured = f"{units.count(len(speeds), 'run')} of nccl-tests reached a bus bandwidth of {reach}"
    return findings, measured, bool(compared)


def _gbs(value: float) -> str:
    return f"{value:.3g} GB/s"


def _bad_hosts(bad: Sequence[_Run], good: Sequence[_Run]) -> dict[str, list[_Run]]:
    """Hosts that are in no good run, and alone account for a bad one or are in several."""
    cleared = frozenset().union(*(run.hosts for run in good))
    bad_hosts, left = {}, list(bad)
    while left:
        tally = {host: [r for r in left if host in r.hosts] for run in left for host in run.hosts - cleared}
        ranked = sorted(tally, key=lambda host: (-len(tally[host]), host))
        if not ranked or (len(ranked) > 1 and tally[ranked[0]] == tally[ranked[1]]):
            break
        bad_hosts[ranked[0]] = tally[ranked[0]]
        left = [run for run in left if ranked[0] not in run.hosts]
    return bad_hosts | ({"": left} if left else {})


def _finding(
    log: StepLog, cause: Cause, title: str, host: str, runs: list[_Run], evidence: str, action: str
) -> Finding:
    confidence: Confidence = "low" if not host else "high" if len(runs) > 1 else "medium"
    pairs = units.listing([" + ".join(sorted(run.hosts)[:4]) for run in runs])
    return Finding(
        cause=cause.value,
        title=title,
        location=Location(device=host) if host else None,
        intervals=[log.loss(log.span)],
        confidence=confidence,
        evidence=[evidence, f"the runs were on {pairs}"],
        action=action if host else "Test each of these hosts against a sound one, to tell which it is.",
    )


def _slow_hosts(log: StepLog, runs: list[_Run]) -> list[Finding]:
    method: Literal["higher", "lower"] = "higher" if len(runs) < MANY_RUNS else "lower"
    best = float(np.quantile([run.gbs for run in runs], BEST_QUANTILE, method=method))
    bad, good = ([run for run in runs if (run.gbs < SLOW_SHARE * best) == slow] for slow in (True, False))
    usual = _gbs(float(np.median([run.gbs for run in good])))
    return [
        _finding(
            log,
            Cause.LOW_BANDWIDTH,
            "low bandwidth",
            host,
            own,
            f"{units.count(len(own), 'run')} {f'with {host} ' * bool(host)}reached "
            f"{_gbs(float(np.median([run.gbs for run in own])))}, below the {usual} of the others",
            f"Check that all NICs of {host} are up at full speed (ibstat), and their PCIe links "
            "(lspci -vv). Drain it until then.",
        )
        for host, own in _bad_hosts(bad, good).items()
    ]


def _corrupting_hosts(log: StepLog, runs: list[_Run]) -> list[Finding]:
    bad, good = ([run for run in runs if bool(run.rows[0].wrong) == wrong] for wrong in (True, False))
    return [
        _finding(
            log,
            Cause.DATA_CORRUPTION,
            "wrong results",
            host,
            own,
            f"nccl-tests counted wrong values in {units.count(len(own), 'run')}, and none in "
            f"{len(good)} others",
            f"Drain {host}: it corrupts data. Test its GPUs (dcgmi diag -r 3, or AMD's rvs) and NICs.",
        )
        for host, own in _bad_hosts(bad, good).items()
    ]


def _falling_bandwidth(log: StepLog, runs: list[_Run]) -> list[Finding]:
    fallen = [r for r in runs if r.gbs < FALLEN_SHARE * r.peak.busbw_gbs and r.peak.bytes >= LARGE_BYTES]
    if not fallen:
        return []
    run = min(fallen, key=lambda run: run.gbs / run.peak.busbw_gbs)
    return [
        Finding(
            cause=Cause.LOW_BANDWIDTH.value,
            title=f"a bus bandwidth that falls from {run.peak.busbw_gbs:.3g} to {_gbs(run.gbs)}",
            intervals=[log.loss(log.span)],
            confidence="medium",
            evidence=[
                f"on {units.listing(sorted(run.hosts))} it is {_gbs(run.peak.busbw_gbs)} at "
                f"{units.size(run.peak.bytes)}, and {_gbs(run.gbs)} at {units.size(run.rows[-1].bytes)}",
                "larger messages should be no slower; sustained traffic that is dropped and sent "
                "again does this",
            ],
            action="Compare the NICs' discard, pause and retransmit counters before and after a run "
            "(ethtool -S), and check PFC and ECN on the path.",
        )
    ]
