"""Read any mix of files by their content. The logs and dumps among them are taken to be of one job."""

import gzip
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

import orjson

from fabriclens.formats.counters import LONGEST_GAP_S, Meter
from fabriclens.formats.gnmi import captures
from fabriclens.formats.gpu.xids import KernelLog
from fabriclens.formats.job_output import LONGEST_LINE, JobOutput
from fabriclens.formats.nccl import debug_log, flight_recorder, ras
from fabriclens.formats.nccl.benchmark import Benchmark
from fabriclens.formats.opening import open_bytes, open_text
from fabriclens.formats.packets.sflow import is_sflow
from fabriclens.formats.packets.sflow_files import read_datagram
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.progress.timeline import Timeline
from fabriclens.formats.rdma import sysfs
from fabriclens.formats.recognition import JSON_FORMATS, NEVER_IN_LOGS, TEXT_FORMATS
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

HEAD_LENGTH = 1 << 16
# A larger file can only be a log.
LARGEST_DOCUMENT = 1 << 29
# pcap in both byte orders and both precisions, and pcapng.
_CAPTURE_MAGIC = ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")
_WRONG_SHAPE = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


class UnknownFormatError(BadInputError):
    """Nothing in the file is of a format that we read."""


@dataclass(frozen=True)
class Part:
    files: list[Path]
    parsed: Parsed


class FileReader:
    """`origin.time` is the latest that a file's last change may count for."""

    def __init__(self, origin: Origin, patterns: Sequence[str] = ()) -> None:
        self._origin, self._patterns = origin, patterns
        self._parts: list[Part] = []
        self._output = JobOutput(origin.zone)
        self._fed: dict[str, list[Path]] = defaultdict(list)
        self._ras: list[tuple[Path, ras.Report]] = []
        self.last_change = 0.0

    def add(self, path: Path) -> None:
        origin = replace(self._origin, time=round(min(self._origin.time, path.stat().st_mtime), 3))
        origin = replace(origin, file=path.name.split(".")[0])
        try:
            if path.is_dir():
                self._parts.append(Part([path], sysfs.describe(sysfs.read_tree(path), origin)))
            elif not self._add_whole(path, origin) and not self._add_lines(path, origin):
                raise UnknownFormatError(_why_unknown(path))
        except BadInputError as error:
            raise type(error)(
                str(error) if str(error).startswith(f"{path}: ") else f"{path}: {error}"
            ) from None
        except _WRONG_SHAPE as error:
            raise BadInputError(
                f"{path}: not in the shape of its format ({type(error).__name__}: {error})"
            ) from None
        self.last_change = max(self.last_change, origin.time)

    def parts(self) -> list[Part]:
        parts, history = list(self._parts), ras.History()
        for path, report in sorted(self._ras, key=lambda item: item[1].time):
            parts.append(Part([path], history.add(report, self._origin)))
        rows = (row for part in parts for rows in part.parsed.records.values() for row in rows)
        latest = max((float(row.get("ts") or 0) for row in rows), default=0) or self._output.latest_stamp
        origin = replace(self._origin, time=latest or self.last_change)
        parts += [
            Part(self._fed[parsed.format], parsed)
            for parsed in self._shared(origin)
            if parsed.format in self._fed
        ]
        _add_samples(parts)
        for part in parts:
            for row in part.parsed.records.get("rank_states", ()):
                row["ts"] = row["ts"] or origin.time
        return parts

    def _shared(self, origin: Origin) -> Iterator[Parsed]:
        output = self._output
        ranks = debug_log.Ranks(output.nccl)
        watchdog = output.watchdog.take(origin)
        timings = output.inspector.take(
            origin, {place[:2]: rank for place, rank in ranks.of.items()}, ranks.size
        )
        yield from (watchdog, timings)
        # Lines without a date belong with those that have one.
        dated = [
            float(row["ts"] or 0)
            for row in (*watchdog.records["rank_states"], *timings.records["collectives"])
        ]
        yield debug_log.whole_log(output.nccl, ranks, replace(origin, time=max(dated, default=origin.time)))

    def _add_whole(self, path: Path, origin: Origin) -> bool:
        with open_bytes(path) as stream:
            if flight_recorder.is_pickle(stream.peek(3)):
                return self._add_document(
                    path, flight_recorder.load_pickle(stream.read(LARGEST_DOCUMENT)), origin
                )
            if parsed := _read_packets(stream, origin):
                self._parts.append(Part([path], parsed))
                return True
        with open_text(path, "replace") as stream:
            head = stream.read(HEAD_LENGTH)
            if "\0" in head[:1000]:
                raise UnknownFormatError(_why_unknown(path))
            if captures.is_capture(head):
                self._parts.append(
                    Part([path], captures.read_capture(head + stream.read(LARGEST_DOCUMENT), origin))
                )
                return True
            if re.match(r'\s*(\{\s*"|\[\s*\{)', head) and not _is_json_lines(head):
                return self._add_document(path, _json(head + stream.read(LARGEST_DOCUMENT)), origin)
            head = head.replace("\r\n", "\n")
            readers = [read for recognises, read in TEXT_FORMATS if recognises(head)]
            if not readers and not ras.is_ras_text(head):
                return False
        # A job may print its topology or `scontrol show job` at the top of its log.
        if not (readers and readers[0] in NEVER_IN_LOGS) and self._add_lines(path, origin):
            return True
        with open_text(path, "replace") as stream:
            text = stream.read(LARGEST_DOCUMENT).replace("\r\n", "\n")
        if readers:
            self._parts.append(Part([path], readers[0](text, origin)))
        else:
            self._ras.append((path, ras.parse_text(text, origin)))
        return True

    def _add_document(self, path: Path, document: object, origin: Origin) -> bool:
        if isinstance(document, dict) and flight_recorder.is_dump(document):
            rank = flight_recorder.rank_in_name(path.name)
            self._parts.append(Part([path], flight_recorder.read_dump(document, rank, origin)))
        elif isinstance(document, dict) and ras.is_ras_json(document):
            self._ras.append((path, ras.parse_json(document, origin)))
        elif read := next((read for recognises, read in JSON_FORMATS if recognises(document)), None):
            self._parts.append(Part([path], read(document, origin)))
        elif isinstance(document, dict) and self._output.inspector.feed(orjson.dumps(document, str).decode()):
            self._fed["nccl-inspector"].append(path)
        else:
            return False
        return True

    def _add_lines(self, path: Path, origin: Origin) -> bool:
        timeline, kernel, benchmark = Timeline(self._patterns), KernelLog(origin), Benchmark()
        found = set()
        with open_text(path, "replace") as stream:
            for raw in iter(lambda: stream.readline(LONGEST_LINE), ""):
                taken_by, line, stamp = self._output.feed(raw)
                # Not one or the other: a step's line may be glued to the end of another process's.
                if taken_by != "nccl-inspector" and timeline.feed(line, stamp):
                    found.add("training-log")
                found.add(
                    taken_by
                    or (kernel.feed(line) and "kernel-log")
                    or (benchmark.feed(line) and "nccl-tests")
                    or ""
                )
        for parsed in (timeline.whole(origin), kernel.whole(), benchmark.whole(origin)):
            if parsed.format in found:
                self._parts.append(Part([path], parsed))
        for name in found - {""}:
            self._fed[name].append(path)
        return bool(found - {""})


def _read_packets(stream: gzip.GzipFile | io.BufferedReader, origin: Origin) -> Parsed | None:
    start = stream.peek(8)[:8]
    if start[:4].hex() in _CAPTURE_MAGIC:
        # Not at the top: scapy is slow to load.
        from fabriclens.formats.packets.pcap import read_pcap

        return read_pcap(cast("IO[bytes]", stream), origin)
    return read_datagram(stream.read(1 << 16), origin) if is_sflow(start) else None


def _add_samples(parts: list[Part]) -> None:
    """Running totals become amounts, also from one file to the next of its format."""
    meters: dict[str, Meter] = defaultdict(Meter)
    counted = [part.parsed for part in parts if part.parsed.readings]
    for parsed in sorted(counted, key=lambda parsed: max(reading.ts for reading in parsed.readings)):
        for kind, rows in meters[parsed.format].records(sorted(parsed.readings, key=lambda r: r.ts)).items():
            parsed.records[kind] = [*parsed.records.get(kind, ()), *rows]
        parsed.readings = []
    if counted and not any(parsed.records["port_samples"] for parsed in counted):
        counted[0].notes.append(
            "Running totals give samples only with a second reading of the same port, at most "
            f"{units.duration(LONGEST_GAP_S)} later and in the same command."
        )


def _is_json_lines(head: str) -> bool:
    first, _, rest = head.lstrip().partition("\n")
    return first.rstrip().endswith("}") and bool(rest.strip())


def _json(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise BadInputError(f"not valid JSON, or cut short: {error}") from None


def _why_unknown(path: Path) -> str:
    if not path.stat().st_size:
        return "the file is empty"
    return "not a format that fabriclens reads (docs/sources.md lists them); for step times, try --pattern"
