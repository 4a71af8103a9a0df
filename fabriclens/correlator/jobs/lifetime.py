"""The part of a run's life that there is something to say about."""

import itertools
import math
from collections.abc import Callable
from functools import partial

from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.timegrid import Span
from fabriclens.store.change_log import bucket_of, read_buckets, read_extent
from fabriclens.store.engines.base import Engine
from fabriclens.store.schema import BUCKET_S

# The first sample comes a poll after the start.
FIRST_SAMPLE_WITHIN_S = 120
# Samples after a longer silence belong to another recording, unless the scheduler still lists the run.
MAX_SILENCE_S = 86_400

Extent = Callable[[tuple[int, int]], Span]


def recorded_life(engine: Engine, run: Run, extent_of: Extent | None = None) -> Span | None:
    """From the first sample to the run's end; for a running job, to the latest news of anything."""
    buckets = read_buckets(engine, run.cluster, run.start, run.end)
    if math.isinf(run.end):
        confirmed = bucket_of(run.observed or run.start)
        silences_s = ((b - max(a, confirmed)) * BUCKET_S for a, b in itertools.pairwise(buckets))
        gaps = (position for position, silence_s in enumerate(silences_s) if silence_s > MAX_SILENCE_S)
        buckets = buckets[: next(gaps, len(buckets)) + 1]
    if not buckets:
        return None
    first, last = (extent_of or partial(read_extent, engine, run.cluster))((buckets[0], buckets[-1]))
    start = run.start if first < run.start + FIRST_SAMPLE_WITHIN_S else first
    end = run.end if math.isfinite(run.end) else max(last, run.observed or 0)
    return (start, end) if end > start and last > start else None
