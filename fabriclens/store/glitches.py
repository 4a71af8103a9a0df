"""Polls that hold a device's running totals in place of amounts. They are stored, but never read.

One port that counted more than it can carry gives the poll away; the totals of the other ports, and of
errors and pauses, may look real. So a write notes such polls, and every reader leaves them out whole.
"""

import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.formats.counters import MAX_OVER_SPEED
from fabriclens.model.times import MICROS, to_micros
from fabriclens.model.units import BYTES_PER_GBIT
from fabriclens.store.engines.base import Engine
from fabriclens.store.schema import BUCKET, BUCKET_US

FASTEST_GBPS = 1600.0  # Stands in for the speed of a port that gives none, or is down.
PRIORITIES = 8  # Each may be paused all the time, and a source may add them up.
MAX_FALLS_PER_S = 0.5  # A link takes seconds to train.
# A speed that is reported wrongly, or a counter that is cached, exceeds the limit again and again.
# A glitch is this many times the fifth largest excess of its device in its quarter of an hour.
ALONE_FACTOR, USUAL_RANK = 4, 5
MIN_EXCESS = 2  # Times the limit. Less may be several refreshes of a cached counter, and they are real.
CERTAIN_EXCESS = 1000  # Times the limit. No wrong speed explains that, however often it comes.
# The tables with counters that a source may have read in the same poll.
_DEVICE_COLUMNS = {"port_samples": "device", "qp_samples": "host", "gpu_samples": "host"}


def impossible_polls(samples: pa.Table) -> pa.Table:
    """Of port samples as they are stored: rows for `impossible_polls`."""
    gbps = pc.fill_null(
        pc.if_else(pc.greater(samples["gbps"], 0), samples["gbps"], FASTEST_GBPS), FASTEST_GBPS
    )
    most_bytes = pc.multiply(gbps, float(MAX_OVER_SPEED * BYTES_PER_GBIT))
    most_per_s = {"tx_bytes": most_bytes, "rx_bytes": most_bytes, "link_downs": MAX_FALLS_PER_S}
    most_per_s |= dict.fromkeys(("pause_sent_s", "pause_received_s"), PRIORITIES)
    excess = pc.max_element_wise(
        *(
            pc.divide(samples[name].cast(pa.float64(), safe=False), pc.multiply(samples["interval_s"], most))
            for name, most in most_per_s.items()
        )
    )
    key = ["cluster", "device", "source", "ts"]
    polls = samples.select(key).append_column("excess", excess).filter(pc.greater(excess, 1))
    polls = polls.set_column(3, "ts", pc.multiply(pc.divide(polls["ts"], MICROS), MICROS))
    return polls.group_by(key).aggregate([("excess", "max")]).rename_columns({"excess_max": "excess"})


def without_glitches(engine: Engine, table: str, start: float, end: float) -> str:
    """SQL for those of a table's samples in a window that are no glitch."""
    if not (device := _DEVICE_COLUMNS.get(table)):
        return "1"
    buckets = f"{BUCKET} BETWEEN {to_micros(start) // BUCKET_US} AND {to_micros(end) // BUCKET_US}"
    if not engine.query(f"SELECT ts FROM impossible_polls WHERE {buckets} LIMIT 1", {}).num_rows:
        return "1"
    by_device = (
        f"SELECT cluster, device, source, groupArray(intDiv(ts, {MICROS})) AS seconds, "
        f"groupArray(excess) AS excesses, arrayReverseSort(excesses)[{USUAL_RANK}] AS usual "
        f"FROM impossible_polls FINAL WHERE {buckets} GROUP BY cluster, device, source, {BUCKET}"
    )
    # The ports of one poll may be stamped a moment apart.
    glitches = (
        f"SELECT cluster, device, source, toInt64(polled + arrayJoin([-1, 0, 1])) FROM ({by_device}) "
        "ARRAY JOIN seconds AS polled, excesses AS its_excess "
        f"WHERE its_excess > least(greatest({ALONE_FACTOR} * usual, {MIN_EXCESS}), {CERTAIN_EXCESS})"
    )
    return f"(cluster, {device}, source, intDiv(ts, {MICROS})) GLOBAL NOT IN ({glitches})"
