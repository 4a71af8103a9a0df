"""A log's slow stretches, stalls and waits for data as findings. What cost little is only remarked on."""

from dataclasses import dataclass, field

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.timegrid import runs
from fabriclens.correlator.training.step_log import StepLog
from fabriclens.correlator.training.step_times import harmless_changes
from fabriclens.correlator.training.step_times.data_waits import DataWaits
from fabriclens.correlator.training.step_times.lost_time import LostTime
from fabriclens.correlator.training.step_times.time_accounting import TimeAccounting
from fabriclens.model import units
from fabriclens.model.answers.time_budget import Budget, Spent
from fabriclens.model.answers.verdict import Finding

MIN_STALL_S = 10  # a hold-up that is shorter, or shorter than one step, is a spike
# Like hold-ups in a row are a slowdown. It takes one fewer where each report speaks for many steps.
MIN_SLOWDOWN_REPORTS, COARSE_STRIDE = 3, 50
MIN_MENTIONED_S, MIN_MENTIONED_SHARE = 1, 0.001  # less is not worth a sentence


@dataclass
class Slowness:
    findings: list[Finding] = field(default_factory=list)
    budget: Budget = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """For the summary of a run with no finding."""
    ruled_out: list[str] = field(default_factory=list)
    is_planned: bool = False
    is_steady: bool = True


def judge_slowness(log: StepLog, accounting: TimeAccounting, explained: Mask) -> Slowness:
    """`explained` marks the reports that a measured cause accounts for."""
    kept, data, judged = accounting.kept_share(log.focus), DataWaits(accounting), Slowness()
    working_s = float(accounting.spent @ kept)
    stalled = accounting.excess[Spent.STALLS] * kept * ~explained
    slowed = accounting.excess[Spent.SLOWDOWN] * kept * ~explained
    if planned := harmless_changes.planned_growth(log, accounting):
        judged = Slowness(
            remarks=["growing longer as if by a schedule"], ruled_out=[planned], is_planned=True
        )
        slowed = np.zeros(len(slowed))
    is_stall, is_slowdown = _classify_hold_ups(accounting, stalled)
    slowed, stalled = slowed + stalled * is_slowdown, stalled * ~is_slowdown
    for_data = data.explains(slowed, stalled)
    by_kind = {
        Spent.DATA_LOADING: (slowed + stalled) * for_data + data.steady_s() * kept,
        Spent.SLOWDOWN: slowed * ~for_data,
        Spent.STALLS: stalled * (is_stall & ~for_data),
        Spent.SPIKES: stalled * (~is_stall & ~for_data),
        Spent.SLOW_CHECKPOINTS: accounting.excess[Spent.SLOW_CHECKPOINTS] * kept,
    }
    minor = []
    for kind, seconds in by_kind.items():
        lost = LostTime(log, accounting, kind, seconds)
        if lost.matters(working_s):
            judged.findings.append(lost.finding(data))
            judged.budget[kind] = lost.total_s
        elif lost.total_s >= max(MIN_MENTIONED_S, MIN_MENTIONED_SHARE * working_s):
            name, sentence = lost.dismissal(working_s)
            minor.append(name)
            judged.ruled_out.append(sentence)
    if variation := harmless_changes.variation(log, accounting):
        judged.remarks.append(variation.words)
        judged.is_steady = variation.is_steady
    if minor:
        judged.remarks.append(f"with {units.together(minor)} that cost little")
    judged.ruled_out += harmless_changes.slight_changes(log, accounting)
    if Spent.DATA_LOADING not in judged.budget:
        judged.ruled_out += data.remarks()
    return judged


def _classify_hold_ups(accounting: TimeAccounting, stalled: Floats) -> tuple[Mask, Mask]:
    """The reports of stalls, and of slowdowns. The rest are spikes."""
    is_stall, is_slowdown = np.zeros((2, len(stalled)), bool)
    min_reports = MIN_SLOWDOWN_REPORTS - (accounting.stride >= COARSE_STRIDE)
    for first, last in runs(stalled > 0):
        own, longest_s = stalled[first:last], stalled[first:last].max()
        is_stall[first:last] = longest_s >= max(MIN_STALL_S, accounting.expected_s[first])
        if len(own) >= min_reports and longest_s >= MIN_STALL_S:
            is_slowdown[first:last] = np.quantile(own, 0.5, method="lower") > longest_s / 2
    return is_stall, is_slowdown
