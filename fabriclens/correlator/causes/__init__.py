"""One file per cause: a function from a step's window to the suspects that it finds there."""

from collections.abc import Callable, Iterable

from fabriclens.correlator.causes import (
    bad_placement,
    congestion,
    gpu_fault,
    gpu_throttle,
    host_pressure,
    late_ranks,
    link_degraded,
    link_down,
    link_errors,
    pcie_degraded,
    pfc_storm,
    qos_mismatch,
    silent_loss,
    storage_latency,
    transport_fallback,
)
from fabriclens.correlator.causes.common.suspects import Suspect, merged
from fabriclens.correlator.window import StepWindow

FINDERS: tuple[Callable[[StepWindow], Iterable[Suspect]], ...] = (
    link_down.find,
    link_degraded.find,
    link_errors.find,
    silent_loss.find,
    pfc_storm.find,
    congestion.find,
    gpu_throttle.find,
    gpu_fault.find,
    pcie_degraded.find,
    host_pressure.find,
    late_ranks.find,
    storage_latency.find,
    transport_fallback.find,
    qos_mismatch.find,
    bad_placement.find,
)


def find_suspects(window: StepWindow) -> list[Suspect]:
    suspects = merged(suspect for find in FINDERS for suspect in find(window))
    return [suspect for suspect in suspects if not pfc_storm.has_a_queue_behind_it(suspect, suspects)]
