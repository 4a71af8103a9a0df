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
from fabriclens.model import units
from fabriclens.model.answers.verdict import Location
from fabriclens.model.causes import Cause
from fabriclens.model.events import Event
from fabriclens.model.times import clock

_NVLINK = ("an NVLink error", "Drain {} and test its NVLinks (dcgmi diag -r 3).")
_MEMORY = ("an uncorrectable memory error", "Drain {} and reset the GPU; replace it if this recurs.")
_FIRMWARE = ("a halt of the GPU's firmware", "Drain {} and reset the GPU.")
# Left out on purpose: the program's own faults (13, 31, 43, 45) and repairs that worked (63, 92).
HARDWARE_XIDS = {
    "79": ("the GPU fell off the bus", "Drain and reboot {}; reseat or replace the GPU if this recurs."),
    **dict.fromkeys(("74", *map(str, range(144, 151))), _NVLINK),
    **dict.fromkeys(("48", "64", "94", "95", "140"), _MEMORY),
    **dict.fromkeys(("62", "109", "119", "120", "143"), _FIRMWARE),
}
# What a collector sees between two polls, also where it may not read the kernel's log.
_FAULTS = HARDWARE_XIDS | {"lost": HARDWARE_XIDS["79"], "ecc": _MEMORY, "nvlink": _NVLINK}
STEADY_EVENTS = 3  # Fewer show no rhythm, so they cannot stand for the whole step.
MAX_GAP_SHARE, MAX_GAP_FACTOR = 0.25, 3  # Of the step, and of the usual gap. In a longer one, it was over.
ONSET_READINGS = 1.5  # The pace shows when a slowdown began only to a reading or so.
MIN_BIN_SHARE = 0.3  # Less than half, as a brief fault may straddle two bins.


def is_hardware_fault(event: Event) -> bool:
    return event.kind in ("xid", "gpu_fault") and event.code in _FAULTS


def hardware_xids(window: StepWindow) -> dict[Location, list[Event]]:
    """By GPU. On a host whose GPUs are known, those of other jobs are left out."""
    by_gpu = defaultdict(list)
    for event in window.on_hosts(["xid", "gpu_fault"]):
        own = [gpu for host, gpu in window.placement.gpus if host == event.device]
        if is_hardware_fault(event) and (not own or not event.component or event.component in own):
            by_gpu[Location(device=event.device, gpu=event.component or None)].append(event)
    return by_gpu


@finds(Cause.GPU_FAULT, order=80)
def find(window: StepWindow) -> Iterator[Suspect]:
    for location, events in hardware_xids(window).items():
        gaps = np.diff([window.start, *(event.ts for event in events), window.end])
        throughout = len(events) >= STEADY_EVENTS and gaps.max() < min(
            MAX_GAP_SHARE * gaps.sum(), MAX_GAP_FACTOR * np.median(gaps)
        )
        spans = [(window.start, window.end)] if throughout else _slowdowns_from(window, events)
        yield Suspect(
            Cause.GPU_FAULT,
            location,
            window.grid.cover(spans or [(events[0].ts, events[-1].ts + 1)]) > MIN_BIN_SHARE,
            partial(explain_xids, window, location, events),
            strength=len(events),
            severe=len(events) >= STEADY_EVENTS,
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


def fault_name(code: str) -> str:
    return f"Xid {code} ({_FAULTS[code][0]})" if code in HARDWARE_XIDS else _FAULTS[code][0]


def explain_xids(window: StepWindow, location: Location, events: list[Event], _: Mask) -> Explanation:
    by_code = {event.code: [e for e in events if e.code == event.code] for event in events}
    evidence = [
        f"{fault_name(code)} {units.count(len(found), 'time')}, first at {clock(found[0].ts)} (usually never)"
        for code, found in by_code.items()
    ]
    host = events[0].device
    action = _FAULTS[events[-1].code][1].format(host)
    return Explanation(evidence, action, window.placement.ranks_on(host, location.gpu))
