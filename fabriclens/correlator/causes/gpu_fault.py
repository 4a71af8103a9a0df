"""The driver reported a hardware fault of one of the step's GPUs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from fabriclens.arrays import Mask
from fabriclens.correlator.causes.common.suspects import Explanation, Suspect, finds
from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.timegrid import Span, merge_spans
from fabriclens.correlator.window import StepWindow
from fabriclens.formats.signatures import SignatureRole
from fabriclens.formats.signatures.hardware import (
    FAULT_KINDS,
    fault_name,
    fault_of,
    faulty_gpu,
    is_hardware_fault,
)
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause
from fabriclens.model.events import Event
from fabriclens.model.grouping import grouped
from fabriclens.model.times import clock

STEADY_EVENTS = 3  # Fewer show no rhythm, so they cannot stand for the whole step.
MAX_GAP_SHARE, MAX_GAP_FACTOR = 0.25, 3  # Of the step, and of the usual gap. In a longer one, it was over.
ONSET_READINGS = 1.5  # The pace shows when a slowdown began only to a reading or so.
MIN_BIN_SHARE = 0.3  # Less than half, as a brief fault may straddle two bins.


def gpu_faults(window: StepWindow, *roles: SignatureRole) -> dict[Location, list[Event]]:
    """By GPU. Those of other jobs' GPUs are left out, and so is what only followed from another fault."""
    by_gpu = defaultdict(list)
    faults = [(fault, event) for event in window.on_hosts(FAULT_KINDS) if (fault := fault_of(event))]
    for host, found in grouped((event.device, (fault, event)) for fault, event in faults).items():
        own = [gpu for name, gpu in window.placement.gpus if name == host]
        ours = [it for it in found if not own or faulty_gpu(it[1]) in (None, *own)]
        began = {fault.id: (fault, event.ts) for fault, event in reversed(ours)}.values()
        for fault, event in ours:
            followed = any(it.is_cause_of(fault.id) and ts <= event.ts + CLOCK_SKEW_S for it, ts in began)
            if fault.role in roles and not followed:
                by_gpu[Location(device=host, gpu=faulty_gpu(event))].append(event)
    return by_gpu


@finds(Cause.GPU_FAULT, order=80)
def find(window: StepWindow) -> Iterator[Suspect]:
    for location, events in gpu_faults(window, "error", "lead").items():
        gaps = np.diff([window.start, *(event.ts for event in events), window.end])
        throughout = len(events) >= STEADY_EVENTS and gaps.max() < min(
            MAX_GAP_SHARE * gaps.sum(), MAX_GAP_FACTOR * np.median(gaps)
        )
        spans = [(window.start, window.end)] if throughout else _slowdowns_from(window, events)
        yield Suspect(
            Cause.GPU_FAULT,
            location,
            window.grid.cover(spans or [(events[0].ts, events[-1].ts + 1)]) > MIN_BIN_SHARE,
            partial(explain_faults, window, location, events),
            strength=len(events),
            severe=sum(map(is_hardware_fault, events)) >= STEADY_EVENTS,
        )


def _slowdowns_from(window: StepWindow, events: list[Event]) -> list[Span]:
    """An Xid is a moment. It accounts for a slowdown that begins with it, or that it recurs through."""
    if not window.pace:
        return []
    slack = ONSET_READINGS * window.pace.resolution_s + CLOCK_SKEW_S
    spans = []
    for start, end in merge_spans(window.pace.slowdowns + window.pace.stops, gap=window.pace.resolution_s):
        times = [event.ts for event in events if start - slack <= event.ts <= end]
        if len(times) >= 2:
            spacing = (times[-1] - times[0]) / (len(times) - 1)
            first = start if times[0] - start <= spacing + slack else times[0]
            spans.append((first, end))
        elif times and times[0] <= start + slack:
            spans.append((start, end))
    return spans


def explain_faults(window: StepWindow, location: Location, events: list[Event], _: Mask) -> Explanation:
    alike = grouped(
        ((fault.id, event.code), (fault, event)) for event in events if (fault := fault_of(event))
    )
    firsts = [same[0] for same in alike.values()]
    evidence = [
        f"{fault_name(event, fault)} {units.count(len(alike[fault.id, event.code]), 'time')}, "
        f"first at {clock(event.ts)} (usually never)"
        for fault, event in firsts
    ]
    fault, event = firsts[-1]
    action = fault.advice(event.device, event.component or "it")
    return Explanation(evidence, action, window.placement.ranks_on(event.device, location.gpu))
