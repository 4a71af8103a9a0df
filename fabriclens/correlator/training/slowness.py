"""A log's slow stretches, stalls and waits for data as findings. What cost little is only remarked on."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from fabriclens.arrays import Floats, Mask
from fabriclens.correlator.timegrid import runs
from fabriclens.correlator.training.slow_stretches import MIN_SLOWER, WORTH_A_WORD, Level
from fabriclens.correlator.training.step_log import StepLog
from fabriclens.correlator.training.time_accounting import TimeAccounting
from fabriclens.model import units
from fabriclens.model.answers.time_budget import Budget, Spent
from fabriclens.model.answers.verdict import Confidence, Finding
from fabriclens.model.causes import Cause

# What must be lost for a finding, as a share of the time at work: at one go, or in all.
MIN_SHARE_AT_ONCE, MIN_SHARE, MIN_SHARE_OF_SPIKES = 0.016, 0.03, 0.04
# And in seconds: this share of a short run, within these bounds. A stall of half an hour always counts.
SHORT_RUN_SHARE, MIN_LOST_S, ALWAYS_LOST_S = 0.04, (10, 60), 1800
# A shorter outlier is a spike.
STALL_S, STALL_SLOWER = 10, 1.0
MIN_SPIKES, FREQUENT_SPIKES, MIN_IN_A_STRETCH = 8, 20, 3
WANDERING_LEVELS = 8
# Of reports of this many steps, one fewer makes a stretch.
COARSE_STRIDE = 50
# The data time accounts for a slow report if it grew by this share of the excess.
DATA_SHARE = 0.5
# A step that always waits this much is bound by its input.
STEADY_DATA_SHARE, DATA_WORTH_A_WORD = 0.5, 0.1
# A GPU that is launched at once, as with CUDA graphs, is waited for inside the data timer.
# No loader keeps as even a pace as a GPU.
WHOLE_STEP_SHARE, GPU_SCATTER = 0.95, 0.003
# Steps that grow by less than this, and by no more than a jump at a time, follow a schedule as often as not.
MAX_DRIFT, MIN_JUMP = 0.25, 0.05
BRIEF_LEVEL = 0.02
# A ramp rises through each of the first few of this many parts of the run.
RAMP_PARTS, RAMP_RISES = 20, 3
MAX_LIST = 4
VARYING = "at a pace that varied"
_FOR_DATA = (
    "Give the data loader more workers and CPUs, prefetch more, or stage the data on local disks. "
    "If it began in mid-run, check the file system and whether the data outgrew the page cache."
)
_FOR_SPIKES = (
    "A likely cause is Python's garbage collection, which stops one rank at a time: run it in step "
    "on all ranks "
    "(gc.disable() and a regular gc.collect(); Megatron's --manual-gc). If they stay, profile a slow step."
)
_FOR_CHECKPOINTS = (
    "Check how full and how busy the file system is. Meanwhile save less often, or asynchronously."
)
_FOR_STALLS = (
    "Check the file system and the hosts at these times. `fabriclens record --job ID` during a run "
    "shows which host waits."
)
LONG_STALL_S, RARE_PAUSES = 600, 0.25
_MAY_BE_A_RESTART = "Certain to be a stall: a restart from a checkpoint that prints nothing looks the same."
_FOR_SLOWDOWNS = (
    "Check what the job itself changed at these steps (data, sequence length, a new phase). If nothing, "
    "`fabriclens record --job ID` during a run shows the GPUs, hosts and NICs."
)


@dataclass
class Slowness:
    findings: list[Finding] = field(default_factory=list)
    budget: Budget = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """For the summary of a steady run."""
    ruled_out: list[str] = field(default_factory=list)
    is_planned: bool = False


def judge_slowness(log: StepLog, history: TimeAccounting, explained: Mask) -> Slowness:
    """`explained` marks the reports that a measured cause accounts for."""
    inside, judged = history.inside(log.focus) * ~history.repeated, Slowness()
    working_s = float(history.spent @ inside)
    stalled = history.excess[Spent.STALLS] * inside * ~explained
    slowed = history.excess[Spent.SLOWDOWN] * inside * ~explained
    if planned := _planned(log, history):
        judged.ruled_out.append(planned)
        judged.remarks.append("growing longer as if by a schedule")
        judged.is_planned = True
        slowed = np.zeros(len(slowed))
    is_stall = np.zeros(len(stalled), bool)
    for first, last in runs(stalled > 0):
        longest = stalled[first:last].max()
        is_stall[first:last] = longest >= max(STALL_S, STALL_SLOWER * history.level[first])
        if (
            last - first >= MIN_IN_A_STRETCH - (history.stride >= COARSE_STRIDE)
            and np.quantile(stalled[first:last], 0.5, method="lower") > longest / 2 >= STALL_S / 2
        ):
            slowed[first:last] += stalled[first:last]
            stalled[first:last] = 0
    lost = {Spent.SLOWDOWN: slowed, Spent.STALLS: stalled * is_stall, Spent.SPIKES: stalled * ~is_stall}
    for_data = _data_explains(history, slowed, stalled)
    waited = (slowed + stalled) * for_data + _steady_data_wait(history) * inside
    lost = {Spent.DATA_LOADING: waited} | {name: seconds * ~for_data for name, seconds in lost.items()}
    lost[Spent.SLOW_CHECKPOINTS] = history.excess[Spent.SLOW_CHECKPOINTS] * inside
    minor = []
    for name, seconds in lost.items():
        total = float(seconds.sum())
        # Epochs differ by what else they hold.
        if _matters(name, seconds, working_s) and (name, log.unit) != (Spent.SPIKES, "epoch"):
            judged.findings.append(_finding(log, history, name, seconds))
            judged.budget[name] = total
        elif total >= max(1, 0.001 * working_s):
            bursts = runs(seconds > 0)
            frequent = name is Spent.SPIKES and len(bursts) >= FREQUENT_SPIKES
            minor.append("frequent spikes" if frequent else units.count(len(bursts), _NOUNS[name]))
            worst = max(bursts, key=lambda burst: seconds[slice(*burst)].sum())
            detail = f"; {'the worst ' * (len(bursts) > 1)}at {log.unit} {_numbers(history, *worst)}"
            if name is Spent.SLOWDOWN:
                detail += f", by {units.percent(_slower_by(history, seconds, slice(*worst)))}"
            judged.ruled_out.append(
                f"{units.sentence(units.count(len(bursts), _NOUNS[name]))} cost only {units.duration(total)} "
                f"({units.percent(total / working_s)} of the time){detail}."
                + " Python's garbage collection often does this."
                * frequent
            )
    judged.remarks += (_speed_up(log, history) or _wander(history)) + [
        f"with {units.together(minor)} that cost little"
    ] * bool(minor)
    judged.ruled_out += _slight(log, history) + (
        [] if Spent.DATA_LOADING in judged.budget else _data_remark(history)
    )
    return judged


_NOUNS = {
    Spent.SLOWDOWN: "slower stretch",
    Spent.STALLS: "stall",
    Spent.SPIKES: "spike",
    Spent.SLOW_CHECKPOINTS: "slow checkpoint",
    Spent.DATA_LOADING: "longer data wait",
}


def _matters(name: Spent, seconds: Floats, working_s: float) -> bool:
    bursts = [float(seconds[first:last].sum()) for first, last in runs(seconds > 0)]
    if sum(bursts) < np.clip(SHORT_RUN_SHARE * working_s, *MIN_LOST_S):
        return False
    if name is Spent.SPIKES:
        return len(bursts) >= MIN_SPIKES and sum(bursts) >= MIN_SHARE_OF_SPIKES * working_s
    at_once = max(bursts) >= MIN_SHARE_AT_ONCE * working_s or seconds.max() >= ALWAYS_LOST_S
    return at_once or sum(bursts) >= MIN_SHARE * working_s


def _planned(log: StepLog, history: TimeAccounting) -> str | None:
    """Many recipes lengthen their sequences or their attention window, and do not log it."""
    if (
        len(history.runs) > 1
        # An epoch is the same data each time.
        or log.unit == "epoch"
        or not any(level.is_slow for level in history.levels)
        or np.isfinite(history.reports.work).any()
        or not (growth := _ramp(history) or _schedule(history))
    ):
        return None
    return (
        f"Its {log.unit}s grew from {units.step_time(growth[0])} to {units.step_time(growth[1])} and never "
        "fell back, as under a schedule of batch size or sequence length. If it has none, that is a slowdown."
    )


def _lasting_levels(history: TimeAccounting) -> list[Level]:
    return [level for level in history.levels if len(level.rows) >= BRIEF_LEVEL * len(history.end)]


def _schedule(history: TimeAccounting) -> tuple[float, float] | None:
    levels = _lasting_levels(history)
    if len(levels) < 3 or not levels[-1].is_slow:
        return None
    seconds = np.array([level.seconds for level in levels])
    moves, start = seconds[1:] / seconds[:-1] - 1, int(np.argmin(seconds))
    if start > 1 or (moves[start:] < -MIN_JUMP).any():
        return None
    jumps = [level for level, move in zip(levels[1:], moves, strict=True) if move > MIN_JUMP]
    drifts = not jumps and seconds[-1] <= seconds[start] * (1 + MAX_DRIFT)
    on_schedule = len(jumps) > 1 and all(_is_on_schedule(history, jump) for jump in jumps)
    return (seconds[start], seconds[-1]) if drifts or on_schedule else None


def _ramp(history: TimeAccounting) -> tuple[float, float] | None:
    """It never held an earlier pace, and then keeps one: a model or a batch has grown to its size."""
    seconds = history.seconds[history.ordinary]
    if len(seconds) < RAMP_PARTS * MIN_IN_A_STRETCH:
        return None
    parts = np.array([part.mean() for part in np.array_split(seconds, RAMP_PARTS)])
    rises = parts[1 : RAMP_RISES + 1] > parts[:RAMP_RISES] * (1 + MIN_JUMP / 2)
    late = parts[RAMP_PARTS // 2 :]
    is_kept = late.max() < late.min() * (1 + 2 * MIN_JUMP) and parts.max() < late.max() * (1 + MIN_JUMP)
    return (parts[0], float(late.mean())) if rises.all() and is_kept else None


def _is_on_schedule(history: TimeAccounting, level: Level) -> bool:
    """It begins at a half, a third, a quarter or a fifth of the run."""
    share = history.number[level.rows[0]] / history.number[-1]
    return any(abs(share * parts - round(share * parts)) < 0.015 * parts for parts in (3, 4, 5))


def _usual_data_s(history: TimeAccounting) -> float:
    known = history.reports.data_s[history.ordinary & (history.excess[Spent.SLOWDOWN] == 0)]
    return float(np.mean(known[np.isfinite(known)])) if np.isfinite(known).any() else np.nan


def _data_explains(history: TimeAccounting, slowed: Floats, stalled: Floats) -> Mask:
    grown = np.nan_to_num(history.reports.data_s - _usual_data_s(history))
    explains = (stalled > 0) & (grown * history.count >= DATA_SHARE * stalled)
    for level in history.levels:
        rows = slice(level.rows[0], level.rows[-1] + 1)
        if level.is_slow and grown[level.rows].mean() >= DATA_SHARE * (level.seconds - level.before_s):
            explains[rows] |= slowed[rows] > 0
    return explains


def _is_input_bound(history: TimeAccounting) -> bool:
    return _usual_data_s(history) >= STEADY_DATA_SHARE * history.usual_s and not _may_time_the_gpu(history)


def _may_time_the_gpu(history: TimeAccounting) -> bool:
    share = _usual_data_s(history) / history.usual_s
    return share >= WHOLE_STEP_SHARE or (share >= STEADY_DATA_SHARE and history.scatter < GPU_SCATTER)


def _steady_data_wait(history: TimeAccounting) -> Floats:
    usual = _usual_data_s(history) if _is_input_bound(history) else 0
    # In proportion, as a step that was quick has found its batch ready.
    seconds = np.where(
        history.ordinary & (history.excess[Spent.SLOWDOWN] == 0), history.seconds, history.level
    )
    waited: Floats = usual / history.usual_s * seconds * history.count * ~history.begins
    return waited


def _data_remark(history: TimeAccounting) -> list[str]:
    share = _usual_data_s(history) / history.usual_s
    if not np.isfinite(share):
        return []
    if _may_time_the_gpu(history):
        return [
            f"Its logged data time is {units.percent(share)} of a step, so it may hold the wait for the GPU. "
            "If the GPUs are mostly idle, it is bound by its input."
        ]
    more = "; more workers may gain a part of that" * (share >= DATA_WORTH_A_WORD)
    return [f"Input: a usual step waits {units.percent(share)} of its time for data{more}."]


def _slight(log: StepLog, history: TimeAccounting) -> list[str]:
    """The longest stretch that stands out, but not by enough."""
    slight = [level for level in history.levels if not level.is_slow and level.slower_by >= WORTH_A_WORD]
    first = history.levels[0] if history.levels else None
    if first and first.seconds * (1 + 2 * MIN_SLOWER) < history.usual_s and len(history.runs) == 1:
        return [
            f"Its first {log.steps(history.count[first.rows].sum())} were quicker "
            f"({units.step_time(first.seconds)}); "
            "the pace then settled, as when GPUs warm up."
        ]
    if not slight or any(level.is_slow for level in history.levels):
        return []
    worst = max(slight, key=lambda level: level.slower_by * len(level.rows))
    return [
        f"{units.sentence(log.unit)}s {_numbers(history, worst.rows[0], worst.rows[-1] + 1)} were "
        "slightly slower "
        f"({units.percent(worst.slower_by)}), which is within what a healthy run does."
    ]


def _speed_up(log: StepLog, history: TimeAccounting) -> list[str]:
    """No loss, but it shows what the job can do."""
    levels = _lasting_levels(history)
    drops = [(a, b) for a, b in itertools.pairwise(levels) if a.seconds > b.seconds * (1 + MAX_DRIFT)]
    if len(history.runs) > 1 or len(drops) != 1 or levels[-1].seconds > drops[0][1].seconds * (1 + MAX_DRIFT):
        return []
    after = drops[0][1]
    before_s = np.median(history.seconds[: after.rows[0]][history.ordinary[: after.rows[0]]])
    return [
        f"{VARYING}: {units.step_time(float(before_s))} until {log.unit} "
        f"{_numbers(history, after.rows[0], after.rows[0] + 1)} and {units.step_time(after.seconds)} since"
    ]


def _wander(history: TimeAccounting) -> list[str]:
    if len(history.runs) > 1 or not history.levels:
        return []
    paces = np.repeat(
        [level.seconds for level in history.levels], [len(level.rows) for level in history.levels]
    )
    low, high = np.quantile(paces, [0.15, 0.85])
    rises = np.diff([level.seconds > (low + high) / 2 for level in history.levels]).sum()
    bounds = f"between {units.step_time(low)} and {units.step_time(high)}"
    if high > low * (1 + MIN_SLOWER) and rises >= WANDERING_LEVELS:
        return [f"rising and falling again {bounds}"]
    has_varied = high > low * (1 + MAX_DRIFT) and not history.levels[-1].is_slow
    return [f"{VARYING} {bounds}"] * bool(has_varied)


def _slower_by(history: TimeAccounting, lost: Floats, rows: slice | Mask) -> float:
    return float(lost[rows].sum() / (history.level[rows] @ history.count[rows]))


def _numbers(history: TimeAccounting, first: int, last: int) -> str:
    one, other = (
        int(history.number[row]) if history.number[row] >= 0 else row + 1 for row in (first, last - 1)
    )
    return f"{one}-{other}" if other != one else str(one)


def _finding(log: StepLog, history: TimeAccounting, name: Spent, seconds: Floats) -> Finding:
    bursts = list(runs(seconds > 0))
    rows = (seconds > 0) & ~history.begins
    took = float(history.seconds[rows] @ history.count[rows] / history.count[rows].sum())
    costliest = sorted(sorted(bursts, key=lambda burst: -seconds[slice(*burst)].sum())[:MAX_LIST])
    where = ", ".join(_numbers(history, *burst) for burst in costliest) + (
        f" and {len(bursts) - MAX_LIST:,} more" * (len(bursts) > MAX_LIST)
    )
    confidence: Confidence = "low" if name is Spent.SPIKES else "medium"
    cause, action = Cause.UNEXPLAINED, _FOR_SLOWDOWNS
    if name is Spent.SLOWDOWN:
        slower_by = _slower_by(history, seconds, rows)
        usual = float(seconds[rows].sum() / history.count[rows].sum()) / slower_by
        took, title = usual * (1 + slower_by), f"a slowdown of {units.percent(slower_by)}"
        evidence = [
            f"iterations took {units.step_time(took)} (usually {units.step_time(usual)})",
            f"the slow iterations were {where}",
        ]
        first = bursts[0][0]
        with_an_epoch = (history.reports.other_work[max(0, first - 1) : first + 2] != "").any()
        if with_an_epoch and len(bursts) == 1 and (history.reports.other_work != "").mean() < RARE_PAUSES:
            evidence.append("it began right after an epoch or an evaluation, as a planned change does")
            confidence = "low"
        else:
            evidence.append("the log shows no reason for it")
    elif name is Spent.SLOW_CHECKPOINTS:
        cause, action, title = Cause.IO_STALL, _FOR_CHECKPOINTS, "checkpoints that became slow"
        pauses = seconds + history.excess[Spent.CHECKPOINTS]
        before, since = (
            units.duration(float(np.median(pauses[own]))) for own in ((pauses > 0) & ~rows, rows)
        )
        evidence = [f"a checkpoint took {since} (earlier: {before})", f"the slow iterations were {where}"]
    elif name is Spent.DATA_LOADING:
        cause, action, title, confidence = Cause.DATA_LOADING, _FOR_DATA, None, "high"
        usual, waited = _usual_data_s(history), float(np.nanmean(history.reports.data_s[rows]))
        always = _is_input_bound(history)
        evidence = [
            f"its logged data time was {units.step_time(waited)} of a step of {units.step_time(took)}"
            + (
                ", all along"
                if always
                else f" (usually {units.step_time(usual)} of {units.step_time(history.usual_s)})"
            )
        ]
        evidence += [f"the slow iterations were {where}"] * (not always)
        confidence = "medium" if always else "high"
    else:
        sizes = np.array([seconds[slice(*burst)].sum() for burst in bursts])
        title = (
            units.count(len(bursts), _NOUNS[name])
            if name is Spent.STALLS
            else "frequent spikes in its step time"
        )
        action = _FOR_STALLS if name is Spent.STALLS else _FOR_SPIKES
        typical = f"typically by {units.duration(float(np.median(sizes)))}, at most " * (len(sizes) > 1)
        evidence = [
            f"it was held up {units.count(len(bursts), 'time')}, {typical}by "
            f"{units.duration(float(sizes.max()))}; "
            f"one {log.unit} usually takes {units.step_time(history.usual_s)}",
            f"the slow iterations were {where}",
        ]
        during = sorted({said for said in history.reports.other_work[rows] if said})
        evidence.append(
            f"the log tells of {during[0].replace('_', ' ')} then, which is usually much quicker"
            if during and (history.reports.other_work[rows] != "").all()
            else "the log tells of no checkpoint or evaluation then, and they keep to no fixed count of steps"
        )
    return Finding(
        cause=cause.value,
        title=title,
        intervals=[
            log.loss(
                (float(history.end[first] - history.spent[first]), float(history.end[last - 1])),
                float(seconds[first:last].sum()),
            )
            for first, last in bursts
        ],
        lost_s=round(float(seconds.sum()), 1),
        confidence=confidence,
        evidence=evidence,
        is_not=_MAY_BE_A_RESTART if name is Spent.STALLS and seconds.max() >= LONG_STALL_S else None,
        action=action,
    )
