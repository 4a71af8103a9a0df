"""The records of NCCL's Inspector plugin."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.records import Record

ProcessKey = tuple[str, int]
MOST_DETAILS = 20


@dataclass(frozen=True)
class _Timing:
    process: ProcessKey
    row: Record
    sequence: int


class Inspector:
    def __init__(self) -> None:
        self._timings: list[_Timing] = []
        self._largest: dict[ProcessKey, tuple[int, int]] = {}
        """The size of each process's largest communicator, and its rank there."""
        self._bandwidths: list[dict[str, Any]] = []
        self._skipped = 0

    def feed(self, line: str) -> bool:
        if '"inspector_output_format_version"' not in line and not line.startswith('{"header":'):
            return False
        try:
            self._add(orjson.loads(line))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            self._skipped += 1
        return True

    def _add(self, entry: dict[str, Any]) -> None:
        header, about = entry["header"], entry["metadata"]
        process = (str(about["hostname"]).split(".")[0], int(about["pid"]))
        self._largest[process] = max(
            self._largest.get(process, (0, 0)),
            (int(header["n_ranks"]), int(header["rank"])),
            key=lambda c: c[0],
        )
        if "p2p_perf" in entry:
            # A send and its receive share no number, so they say nothing of who was late.
            return
        timing = entry["coll_perf"]
        kernels = timing.get("event_trace_ts", {}).get("kernel_events", [])
        # Without a trace, only the time of writing is known.
        end = max((kernel["kernel_stop_ts"] for kernel in kernels), default=0) or about["dump_timestamp_us"]
        row: Record = {
            "ts": end / 1e6,
            "communicator": str(header["id"]),
            "op": str(timing["coll"]),
            "sequence": int(timing["coll_sn"]),
            "duration_s": timing["coll_exec_time_us"] / 1e6,
            "bytes": int(timing["coll_msg_size_bytes"]),
        }
        self._timings.append(_Timing(process, row, int(timing["coll_sn"])))
        if len(self._bandwidths) < MOST_DETAILS:
            names = {
                "algbw_gbs": "coll_algobw_gbs",
                "busbw_gbs": "coll_busbw_gbs",
                "timing_source": "coll_timing_source",
            }
            self._bandwidths.append(
                {"op": row["op"]} | {ours: timing.get(name) for ours, name in names.items()}
            )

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
        while most and len(timings) > most and stride < 2**20:
            # By powers of two, so that what different nodes keep still overlaps.
            stride *= 2
            timings = [timing for timing in timings if timing.sequence % stride == 0]
        parsed = Parsed("nccl-inspector", details={"first_records": self._bandwidths})
        parsed.records["collectives"] = [
            {**origin.in_step, "rank": ranks[t.process], **t.row} for t in timings if t.process in ranks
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
