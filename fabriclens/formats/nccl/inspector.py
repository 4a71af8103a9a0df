"""The records of NCCL's Inspector plugin."""

from collections.abc import Mapping
from typing import Annotated, Any

import orjson

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.shapes import JsonObject, Real, Whole, at, checked
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Record

ProcessKey = tuple[str, int]
MAX_SHOWN_RECORDS = 20  # by `inspect`
MAX_STRIDE = 2**20  # ends the thinning where many records have the same number


class _Kernel(JsonObject):
    kernel_stop_ts: Whole


class _Collective(JsonObject):
    coll: str
    coll_sn: Whole
    coll_exec_time_us: Real
    coll_msg_size_bytes: Whole
    kernels: Annotated[tuple[_Kernel, ...], at("event_trace_ts.kernel_events")] = ()
    algbw_gbs: Annotated[float | None, at("coll_algobw_gbs")] = None
    busbw_gbs: Annotated[float | None, at("coll_busbw_gbs")] = None
    timing_source: Annotated[str | None, at("coll_timing_source")] = None


class _Entry(JsonObject):
    communicator: Annotated[str, at("header.id")]
    size: Annotated[Whole, at("header.n_ranks")]
    rank: Annotated[Whole, at("header.rank")]
    host: Annotated[str, at("metadata.hostname")]
    pid: Annotated[Whole, at("metadata.pid")]
    written_us: Annotated[Whole, at("metadata.dump_timestamp_us")]
    coll_perf: _Collective | None = None
    p2p_perf: object = None


def is_record(document: object) -> bool:
    about = document.get("metadata") if isinstance(document, dict) and "header" in document else None
    return isinstance(about, dict)


class Inspector:
    def __init__(self) -> None:
        self._timings: list[tuple[ProcessKey, int, Record]] = []
        """Each with its sequence number."""
        self._largest: dict[ProcessKey, tuple[int, int]] = {}
        """The size of each process's largest communicator, and its rank there."""
        self._bandwidths: list[dict[str, Any]] = []
        self._skipped = 0

    def feed(self, line: str) -> bool:
        if '"inspector_output_format_version"' not in line and not line.startswith('{"header":'):
            return False
        try:
            self.add(orjson.loads(line))
        except orjson.JSONDecodeError:
            self._skipped += 1
        return True

    def add(self, document: object) -> None:
        try:
            entry = checked(_Entry, document, "a record of NCCL's Inspector")
        except BadInputError:
            self._skipped += 1
            return
        process = (entry.host.split(".")[0], entry.pid)
        if entry.size > self._largest.setdefault(process, (0, 0))[0]:
            self._largest[process] = (entry.size, entry.rank)
        if not (timing := entry.coll_perf):
            # A send and its receive share no number, so they say nothing of who was late.
            self._skipped += entry.p2p_perf is None
            return
        # Without a trace, only the time of writing is known.
        end = max((kernel.kernel_stop_ts for kernel in timing.kernels), default=0) or entry.written_us
        row: Record = {
            "ts": end / 1e6,
            "communicator": entry.communicator,
            "op": timing.coll,
            "sequence": timing.coll_sn,
            "duration_s": timing.coll_exec_time_us / 1e6,
            "bytes": timing.coll_msg_size_bytes,
        }
        self._timings.append((process, timing.coll_sn, row))
        if len(self._bandwidths) < MAX_SHOWN_RECORDS:
            shown = timing.model_dump(include={"algbw_gbs", "busbw_gbs", "timing_source"})
            self._bandwidths.append({"op": timing.coll} | shown)

    def take(
        self, origin: Origin, known: Mapping[ProcessKey, int], world_size: int | None, most: int | None = None
    ) -> Parsed:
        """The records since the last call. `known` holds the ranks that other sources give."""
        size = world_size or max((size for size, _ in self._largest.values()), default=0)
        ranks = {process: rank for process, (own_size, rank) in self._largest.items() if own_size == size}
        if len(set(ranks.values())) < len(ranks):
            ranks = {}
        ranks |= {process: known[process] for process in self._largest if process in known}
        timings, self._timings = self._timings, []
        stride = 1
        while most and len(timings) > most and stride < MAX_STRIDE:
            # By powers of two, so that what different nodes keep still overlaps.
            stride *= 2
            timings = [(process, number, row) for process, number, row in timings if number % stride == 0]
        parsed = Parsed("nccl-inspector", details={"first_records": self._bandwidths})
        parsed.records["collectives"] = [
            {**origin.in_step, "rank": ranks[process], **row}
            for process, _, row in timings
            if process in ranks
        ]
        parsed.records["placements"] = [
            {**origin.in_step, "host": host, "rank": rank} for (host, _), rank in sorted(ranks.items())
        ]
        unranked = len(timings) - len(parsed.records["collectives"])
        parsed.skipped, self._skipped = self._skipped + unranked, 0
        if unranked:
            parsed.notes.append(
                f"{unranked:,} Inspector records are of processes whose rank in the job is unknown; "
                "add the job's NCCL_DEBUG=INFO log."
            )
        return parsed
