"""Read any mix of files by their content. The logs and dumps among them are taken to be of one job."""

import gzip
import io
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from fabriclens.formats.counters import MAX_GAP_S, Meter
from fabriclens.formats.gnmi import captures
from fabriclens.formats.logs.job_logs import JobLogs
from fabriclens.formats.logs.sampling import SampledLines
from fabriclens.formats.nccl import flight_recorder, inspector, ras
from fabriclens.formats.opening import open_bytes, open_text
from fabriclens.formats.packets.sflow import is_sflow
from fabriclens.formats.packets.sflow_files import read_datagram
from fabriclens.formats.parsed import Origin, Parsed, Part, plain_text
from fabriclens.formats.progress import tables, tensorboard, wandb
from fabriclens.formats.rdma import sysfs
from fabriclens.formats.recognition import JSON_FORMATS, NEVER_IN_LOGS, TEXT_FORMATS
from fabriclens.formats.shapes import load_json
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

HEAD_LENGTH = 1 << 16  # in characters: a format is told by this much of its start
# A larger file can only be a log.
MAX_DOCUMENT_BYTES = 1 << 29
# pcap in both byte orders and both precisions, and pcapng.
_CAPTURE_MAGIC = ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")
_ENDLESS_NUMBER = re.compile(r"(?<!\d)\d{301}")
_METRIC_FILES = (
    ("tensorboard", tensorboard.is_event_file, tensorboard.event_entries),
    ("wandb", wandb.is_run_file, wandb.run_entries),
)
WHAT_WAS_LOOKED_FOR = (
    "It was searched for a counter (step 12, iter 12/500, a tqdm bar) with a time stamp, a duration "
    "or a rate, and for known errors. For other wordings, give "
    r"--pattern 'lap (?P<iteration>\d+) in (?P<seconds>[\d.]+)'"
)


class UnknownFormatError(BadInputError):
    """Nothing in the file is of a format that we read."""


class FileReader:
    """`origin.time` is the latest that a file's last change may count for."""

    def __init__(
        self, origin: Origin, patterns: Sequence[str] = (), advance: Callable[[float], None] = lambda _: None
    ) -> None:
        """`advance` is told how many more bytes of a log have been read."""
        self._origin, self._advance = origin, advance
        self._parts: list[Part] = []
        self._logs = JobLogs(patterns)
        self._ras: list[tuple[Path, ras.Report]] = []
        self.last_change = 0.0

    def add(self, path: Path) -> None:
        origin = replace(self._origin, time=round(min(self._origin.time, path.stat().st_mtime), 3))
        origin = replace(origin, file=path.name.split(".")[0])
        try:
            if path.is_dir():
                self._add_parsed(path, sysfs.describe(sysfs.read_tree(path), origin))
            elif not self._add_whole(path, origin) and not self._add_lines(path, origin):
                raise UnknownFormatError(_why_unknown(path))
        except BadInputError as error:
            cause = str(error).removeprefix(f"{path}: ")
            raise type(error)(f"{path}: {cause}") from None
        self.last_change = max(self.last_change, origin.time)

    def parts(self) -> list[Part]:
        parts, history = list(self._parts), ras.History()
        for path, report in sorted(self._ras, key=lambda item: item[1].time):
            parts.append(Part([path], history.add(report, self._origin)))
        parts += self._logs.parts(replace(self._origin, time=self.last_change), parts)
        _add_samples(parts)
        rows = (row for part in parts for rows in part.parsed.records.values() for row in rows)
        latest = max((float(row.get("ts") or 0) for row in rows), default=0) or self.last_change
        for part in parts:
            for row in part.parsed.records.get("rank_states", ()):
                row["ts"] = row["ts"] or latest
        return parts

    def _add_whole(self, path: Path, origin: Origin) -> bool:
        with open_bytes(path) as stream:
            if flight_recorder.is_pickle(stream.peek(3)):
                document = flight_recorder.load_pickle(stream.read(MAX_DOCUMENT_BYTES))
                return self._add_dump(path, document, origin)
            for format_, recognises, entries in _METRIC_FILES:
                if recognises(stream.peek(64)):
                    return self._add_entries(path, origin, format_, entries(cast("IO[bytes]", stream)))
            if parsed := _read_packets(stream, origin):
                return self._add_parsed(path, parsed)
        with open_text(path, "replace") as stream:
            head = stream.read(HEAD_LENGTH)
            # A file system may leave a hole of NULs in a log. Other binary files have other control bytes.
            if "\0" in head[:1000] and re.search(r"[\x01-\x06\x0e-\x1a\ufffd]", head[:1000]):
                raise UnknownFormatError(_why_unknown(path))
            if captures.is_capture(head):
                text = plain_text(head + stream.read(MAX_DOCUMENT_BYTES))
                return self._add_parsed(path, captures.read_capture(text, origin))
            if re.match(r'\s*(\{\s*"|\[\s*\{)', head) and not _goes_on_after_json(head):
                return self._add_document(path, _json(head + stream.read(MAX_DOCUMENT_BYTES)), origin)
            plain_head, head = plain_text(head), head.replace("\r\n", "\n")
            read = next((read for recognises, read in TEXT_FORMATS if recognises(plain_head)), None)
            if not read and tables.is_table(head):
                lines = itertools.chain(io.StringIO(head + stream.readline(), newline=""), stream)
                return self._add_entries(path, origin, "metrics-table", tables.table_entries(head, lines))
            if not read and not ras.is_ras_text(plain_head):
                return False
        # A job may print its topology or `scontrol show job` at the top of its log.
        is_log = read not in NEVER_IN_LOGS and self._add_lines(path, origin)
        if is_log and not self._logs.holds_only_messages(path):
            return True
        with open_text(path, "replace") as stream:
            text = plain_text(stream.read(MAX_DOCUMENT_BYTES))
        if _ENDLESS_NUMBER.search(text):
            raise BadInputError("damaged: it holds a number of over 300 digits")
        if read:
            return self._add_parsed(path, read(text, origin))
        self._ras.append((path, ras.parse_text(text, origin)))
        return True

    def _add_parsed(self, path: Path, parsed: Parsed) -> bool:
        self._parts.append(Part([path], parsed))
        return True

    def _add_dump(self, path: Path, document: object, origin: Origin) -> bool:
        if not flight_recorder.is_dump(document):
            return False
        rank = flight_recorder.rank_in_name(path.name)
        return self._add_parsed(path, flight_recorder.read_dump(document, rank, origin))

    def _add_document(self, path: Path, document: object, origin: Origin) -> bool:
        if self._add_dump(path, document, origin):
            return True
        if ras.is_ras_json(document):
            self._ras.append((path, ras.parse_json(document, origin)))
        elif read := next((read for recognises, read in JSON_FORMATS if recognises(document)), None):
            self._add_parsed(path, read(document, origin))
        elif tables.is_history(document):
            self._add_entries(path, origin, "metrics-table", tables.history_entries(document, origin.time))
        elif inspector.is_record(document):
            self._logs.output.inspector.add(document)
            self._logs.fed["nccl-inspector"].append(path)
        else:
            return False
        return True

    def _add_lines(self, path: Path, origin: Origin) -> bool:
        log, size, read = self._logs.begin(origin), max(1, path.stat().st_size), 0

        def share_read() -> float:
            nonlocal read
            before, read = read, os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            self._advance(read - before)
            return read / size

        with open_text(path, "replace") as stream:
            for line in (lines := SampledLines(stream, share_read)):
                log.feed(line)
        if lines.left_out:
            log.timeline.sampled = True
            log.notes.append(
                f"{path.name} has {lines.lines:,} lines. Those that differ only in their numbers "
                "were sampled evenly, so a single slow step may have been missed."
            )
        return self._logs.keep(path, log)

    def _add_entries(self, path: Path, origin: Origin, format_: str, entries: Iterable[tables.Entry]) -> bool:
        log = self._logs.begin(origin, format_)
        for entry in entries:
            log.feed(*entry)
        if not self._logs.keep(path, log):
            raise UnknownFormatError(f"this {format_} file holds no training steps and no error")
        return True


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
            f"{units.duration(MAX_GAP_S)} later and in the same command."
        )


def _goes_on_after_json(head: str) -> bool:
    """JSON lines, or a log that begins with its config. Either closes a brace at the margin."""
    return bool(re.match(r"(?s:[^\n]*?|.*?\n)\}[ \t]*[\r\n]\s*[^\s\],}]", head.lstrip()))


def _json(text: str) -> object:
    if len(text) > MAX_DOCUMENT_BYTES:
        limit = units.size(MAX_DOCUMENT_BYTES)
        raise BadInputError(f"JSON is read up to {limit}; of a trace, record fewer steps")
    return load_json(text)


def _why_unknown(path: Path) -> str:
    if not path.stat().st_size:
        return "the file is empty"
    return f"not a format that fabriclens reads (docs/sources.md lists them). {WHAT_WAS_LOOKED_FOR}"
