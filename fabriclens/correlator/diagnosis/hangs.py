"""A step's last words: where its ranks stood, and NCCL's own errors."""

from fabriclens.correlator.causes.common.suspects import Explanation
from fabriclens.correlator.diagnosis.wait_graph import StuckRanks, find_standstill
from fabriclens.correlator.jobs.placement import CLOCK_SKEW_S
from fabriclens.correlator.timegrid import Span, longest_s
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.times import clock

# The status of a completion whose packets were never acknowledged.
RETRIES_EXHAUSTED = "12"
NO_TIMEOUT = "Dumps show one moment; the job's log would show a time-out, and how long the ranks waited."


def reported_hang(window: StepWindow) -> tuple[Span, StuckRanks, bool] | None:
    """Its time, who stopped, and whether its length is known."""
    states = window.rank_states
    if not states or not (standstill := find_standstill(states, window.placement.by_rank)):
        return None
    waits = [state.ts - state.waited_s for state in states if state.waited_s]
    reported = max(state.ts for state in states)
    since = min(waits, default=min(state.ts for state in states))
    if pace := window.pace:
        went_on = pace.progress.last_seen > reported + pace.resolution_s + CLOCK_SKEW_S
        # Ranks also wait while one of them writes a checkpoint.
        if went_on or (waits and max(window.end, reported) - since < 2 * longest_s(pace.stops)):
            return None
    span = (min(since, window.end - 1), window.end)
    return (span, standstill, bool(waits)) if since < window.focus[1] else None


def lost_connection(window: StepWindow) -> tuple[Span, Explanation] | None:
    """NCCL does not survive this, so it counts only if the step made no progress after it."""
    went_on = window.pace.progress.last_seen - window.pace.resolution_s - CLOCK_SKEW_S if window.pace else 0
    errors = [e for e in window.on_hosts(["rdma_error"]) if e.code == RETRIES_EXHAUSTED and e.ts >= went_on]
    # The event names a host, and another job there may have logged it.
    shared = any(
        other.job != window.placement.job
        for e in errors
        for other in window.snapshot.tenants.get(e.device, ())
        if other.start <= e.ts <= other.end
    )
    if not errors or shared:
        return None
    nics = list(dict.fromkeys(f"{error.device} {error.component}".strip() for error in errors))
    explanation = Explanation(
        [
            f"RDMA retries ran out on {units.listing(nics)}, first at {clock(errors[0].ts)} (usually never)",
            errors[0].text,
        ],
        "Check whether the peer crashed first; if not, "
        "test the path between the two (ib_write_bw) and its cables.",
        doubts=[
            "Retries also run out when the peer has crashed.",
            "NCCL's error does not say which link lost the packets.",
        ],
    )
    return (min(errors[0].ts, window.end - 1), window.end), explanation
