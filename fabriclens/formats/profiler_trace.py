"""A trace of PyTorch's profiler: where one rank's time went."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import InstanceOf

from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.formats.progress.step_clock import UNIX_TIMES_FROM_S
from fabriclens.formats.shapes import JsonObject, Real, Whole, at, checked
from fabriclens.model.messages import Milestone
from fabriclens.model.records import Record
from fabriclens.model.times import MICROS

Span = tuple[float, float]
_COMMUNICATION = re.compile(r"(?i)[nr]ccl|^gloo:|deep_ep|nvshmem|cross_device_reduce")
_ON_THE_GPU = frozenset({"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"})
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_]?(\d{1,7})")
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_FORMAT = "a profiler's trace"


class _Trace(JsonObject):
    # Checked one by one, so that millions of them are not held twice.
    events: Annotated[list[InstanceOf[dict[str, Any]]], at("traceEvents")]
    base_ns: Annotated[Whole, at("baseTimeNanoseconds")] = 0
    rank: Annotated[str | None, at("distributedInfo.rank")] = None
    world_size: Annotated[Whole | None, at("distributedInfo.world_size")] = None
    host_name: str | None = None


@dataclass(slots=True)
class _Event:
    ts: Real
    dur: Real
    name: object = ""
    cat: object = ""


def is_trace(document: object) -> bool:
    return isinstance(document, dict) and isinstance(document.get("traceEvents"), list)


def read_trace(document: object, origin: Origin) -> Parsed:
    trace = checked(_Trace, document, _FORMAT)
    spans: dict[tuple[str, bool], list[Span]] = defaultdict(list)
    steps: dict[int, Span] = {}
    for position, listed in enumerate(trace.events):
        if listed.get("ph") != "X" or "dur" not in listed:
            continue
        event = checked(_Event, listed, _FORMAT, "traceEvents", position)
        name, category, span = str(event.name), str(event.cat).lower(), (event.ts, event.ts + event.dur)
        if (step := _STEP.fullmatch(name)) and not category.startswith("gpu"):
            steps[int(step[1])] = span
        elif category in _ON_THE_GPU:
            spans["gpu", bool(_COMMUNICATION.search(name))].append(span)
        elif name.startswith(("aten::", "gloo:")):
            spans["cpu", name.startswith("gloo:")].append(span)
    device = "gpu" if spans["gpu", False] or spans["gpu", True] else "cpu"
    computing, communicating = spans[device, False], spans[device, True]
    parsed = Parsed("pytorch-profiler", details={"device": device, "steps": sorted(steps)})
    if not (busy := computing + communicating):
        parsed.notes.append(f"The trace {origin.file} holds no kernels and no operators.")
        return parsed
    first, last = min(start for start, _ in busy), max(end for _, end in busy)
    shift = trace.base_ns / 1000
    # Some versions count from the machine's start.
    shift = shift if (last + shift) / MICROS > UNIX_TIMES_FROM_S else origin.time * MICROS - last
    named = _RANK_IN_NAME.search(origin.file)
    rank = whole_number(trace.rank or (named and named[1])) or 0
    whose: Record = {**origin.in_step, "rank": rank}
    compute_s, busy_s = _covered_s(computing), _covered_s(busy)
    parsed.records["rank_profiles"] = [
        {"ts": (last + shift) / MICROS, **whose, "duration_s": (last - first) / MICROS, "processor": device}
        | {"compute_s": compute_s, "exposed_communication_s": round(busy_s - compute_s, 6)}
        | {"communication_s": _covered_s(communicating), "host": trace.host_name}
    ]
    parsed.records["iterations"] = [
        {"ts": (end + shift) / MICROS, **whose, "iteration": number, "duration_s": (end - start) / MICROS}
        for number, (start, end) in sorted(steps.items())
    ]
    parsed.records["job_messages"] = [
        {"ts": (last + shift) / MICROS, **origin.in_step, "kind": Milestone.REPORT}
    ]
    if size := trace.world_size:
        parsed.records["settings"] = [{**origin.in_step, "name": "world size", "value": str(size)}]
    return parsed


def _covered_s(spans: Iterable[Span]) -> float:
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return round(total / MICROS, 6)
