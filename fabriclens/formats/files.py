"""Read any mix of files by their content. The logs and dumps among them are taken to be of one job."""

import gzip
import io
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, TextIO, cast

from fabriclens.formats import terminal
from fabriclens.formats.counters import MAX_GAP_S, Meter
from fabriclens.formats.gnmi import captures
from fabriclens.formats.logs.job_logs import JobLogs
from fabriclens.formats.logs.sampling import SampledLines
from fabriclens.formats.nccl import flight_recorder, inspector, ras
from fabriclens.formats.opening import open_bytes, open_text
from fabriclens.formats.packets.sflow import is_sflow
from fabriclens.formats.packets.sflow_files import read_datagram
from fabriclens.formats.parsed import Origin, Parsed, Part, plain_text, without_colour
from fabriclens.formats.progress import tables, tensorboard, wandb
from fabriclens.formats.rdma import sysfs
from fabriclens.formats.recognition import JSON_FORMATS, NEVER_IN_LOGS, TEXT_FORMATS
from fabriclens.formats.shapes import load_json
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

HEAD_LENGTH = 1 << 16  # in characters: a format is told by this much of its start
# A larger file can only be a log.
MAX_DOCUMENT_BYTES = 1 << 29
# In characters. A longer file is not searched for a terminal's prompts, which most readers pass over anyway.
MAX_CAPTURE_LENGTH = 1 << 26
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

_Reader = Callable[[str, Origin], Parsed | ras.Report]


class UnknownFormatError(BadInputError):
    """Nothing in the file is of a format that we read."""


class FileReader:
    """`origin.time` is the latest that a file's last change may count for."""

    def __init__(
        self, origin: Origin, patterns: Sequence[str] = (), advance: Callable[[float], None] = lambda _: None
    ) -> None:
        """`advance` is told how many more bytes of a log have been read."""
        self._origin, self._patterns, self._advance = origin, patterns, advance
        self._parts: list[Part] = []
        self._logs = JobLogs(patterns)
        self._ras: list[tuple[Path, ras.Report]] = []
        self._notes: list[str] = []
        self._tables: set[Path] = set()
        self.last_change = 0.0

    def add(self, path: Path) -> None:
        origin = replace(self._origin, time=round(min(self._origin.time, path.stat().st_mtime), 3))
        origin = replace(origin, file=path.name.split(".")[0])
        try:
            if path.is_dir():
                self._add_parsed(path, sysfs.describe(sysfs.read_tree(path), origin))
            elif not self._add_binary(path, origin) and not self._add_text(path, origin):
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
        for part in parts[:1]:
            part.parsed.notes += self._notes
        rows = (row for part in parts for rows in part.parsed.records.values() for row in rows)
        latest = max((float(row.get("ts") or 0) for row in rows), default=0) or self.last_change
        for part in parts:
            for row in part.parsed.records.get("rank_states", ()):
                row["ts"] = row["ts"] or latest
        return parts

    def _add_binary(self, path: Path, origin: Origin) -> bool:
        with open_bytes(path) as stream:
            if flight_recorder.is_pickle(stream.peek(3)):
                document = flight_recorder.load_pickle(stream.read(MAX_DOCUMENT_BYTES))
                return self._add_dump(path, document, origin)
            for format_, recognises, entries in _METRIC_FILES:
                if recognises(stream.peek(64)):
                    return self._add_entries(path, origin, format_, entries(cast("IO[bytes]", stream)))
            if parsed := _read_packets(stream, origin):
                return self._add_parsed(path, parsed)
        return False

    def _add_text(self, path: Path, origin: Origin) -> bool:
        with _opened(path) as stream:
            head = stream.read(HEAD_LENGTH)
            # A file system may leave a hole of NULs in a log. Other binary files have other control bytes.
            if "\0" in head[:1000] and re.search(r"[\x01-\x06\x0e-\x1a\ufffd]", head[:1000]):
                raise UnknownFormatError(_why_unknown(path))
            text = head + stream.read(MAX_CAPTURE_LENGTH)
            text = "" if stream.read(1) else text
        if terminal.is_capture(text[:HEAD_LENGTH] + text[HEAD_LENGTH:][-HEAD_LENGTH:]):
            return self._add_capture(path, origin, terminal.outputs(text))
        if self._add_data(path, origin):
            return True
        read = _report_reader(head)
        # A job may print its topology or `scontrol show job` at the top of its log.
        is_log = read not in NEVER_IN_LOGS and self._add_lines(path, origin)
        if read and not (is_log and not self._logs.holds_only_messages(path)):
            with _opened(path) as stream:
                return self._add_report(path, origin, read, stream.read(MAX_DOCUMENT_BYTES))
        return is_log or self._add_json_within(path, origin, text)

    def _add_capture(self, path: Path, origin: Origin, outputs: Iterable[terminal.Output]) -> bool:
        """Outputs of one format count as appended to one file. Those of none are together one log."""
        reports: dict[_Reader, str] = defaultdict(str)
        for_log: list[str] = []
        added, unread, errors = [], [], []
        for program, text in outputs:
            read = _report_reader(text[:HEAD_LENGTH])
            try:
                if self._add_data(path, origin, text) or (
                    not read and self._add_json_within(path, origin, text)
                ):
                    added.append(True)
                    continue
            except BadInputError as error:
                errors.append(error)
            for_log += [text] * (read not in NEVER_IN_LOGS)
            if read and (read in NEVER_IN_LOGS or not self._as_log(path, origin, text)[1]):
                reports[read] += text
            elif program not in ("", "exit"):
                unread.append(program)
        for read, text in reports.items():
            try:
                added.append(self._add_report(path, origin, read, text))
            except BadInputError as error:
                errors.append(error)
        # A file is at most one log, and a table of metrics is one.
        is_log = path not in self._tables and self._add_lines(path, origin, "".join(for_log))
        if errors and not (added or is_log):
            raise errors[0]
        self._notes += [f"In {path.name}, an output was passed over: {error}." for error in errors]
        if added and unread and not is_log:
            programs = units.listing(list(dict.fromkeys(unread)))
            self._notes.append(f"In {path.name}, the output of {programs} was passed over.")
        return bool(added or is_log)

    def _as_log(self, path: Path, origin: Origin, text: str) -> tuple[bool, bool]:
        """Whether it would be a log, and one with more than messages."""
        trial = FileReader(origin, self._patterns)
        is_log = trial._add_lines(path, origin, text)
        return is_log, is_log and not trial._logs.holds_only_messages(path)

    def _add_data(self, path: Path, origin: Origin, text: str | None = None) -> bool:
        """JSON, or a table of metrics."""
        with _opened(path, text) as stream:
            head = stream.read(HEAD_LENGTH)
            plain_head = without_colour(head)
            if captures.is_capture(plain_head):
                whole = plain_text(head + stream.read(MAX_DOCUMENT_BYTES))
                return self._add_parsed(path, captures.read_capture(whole, origin))
            if re.match(r'\s*(\{\s*"|\[\s*\{)', plain_head) and not _goes_on_after_json(plain_head):
                whole = head + stream.read(MAX_DOCUMENT_BYTES)
                # A tool in a loop appends one document to another, and each may be longer than the head.
                is_loop = _report_reader(head) and re.search(r"\n[\]}]\r?\n\s*\S", whole)
                return not is_loop and self._add_document(path, _json(whole), origin)
            head = head.replace("\r\n", "\n")
            if tables.is_table(head) and not _report_reader(head):
                lines = itertools.chain(io.StringIO(head + stream.readline(), newline=""), stream)
                return self._add_entries(path, origin, "metrics-table", tables.table_entries(head, lines))
        return False

    def _add_json_within(self, path: Path, origin: Origin, text: str) -> bool:
        document = terminal.json_within(plain_text(text))
        if document is None or self._as_log(path, origin, text)[0]:
            return False
        return self._add_data(path, origin, document)

    def _add_report(self, path: Path, origin: Origin, read: _Reader, text: str) -> bool:
        if _ENDLESS_NUMBER.search(text := plain_text(text)):
            raise BadInputError("damaged: it holds a number of over 300 digits")
        if isinstance(report := read(text, origin), Parsed):
            return self._add_parsed(path, report)
        self._ras.append((path, report))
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

    def _add_lines(self, path: Path, origin: Origin, text: str | None = None) -> bool:
        log, size, read = self._logs.begin(origin), max(1, path.stat().st_size), 0

        def share_read() -> float:
            nonlocal read
            before = read
            read = size * stream.tell() // len(text) if text else os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            self._advance(read - before)
            return read / size

        with _opened(path, text) as stream:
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
        if path in self._tables:
            raise BadInputError("only its first table of metrics is read")
        log = self._logs.begin(origin, format_)
        for entry in entries:
            log.feed(*entry)
        if not self._logs.keep(path, log):
            raise UnknownFormatError(f"this {format_} file holds no training steps and no error")
        self._tables.add(path)
        return True


def _opened(path: Path, text: str | None = None) -> AbstractContextManager[TextIO]:
    """The file, or this part of it."""
    return open_text(path, "replace") if text is None else io.StringIO(text, newline="")


def _report_reader(head: str) -> _Reader | None:
    head = plain_text(head)
    if read := next((read for recognises, read in TEXT_FORMATS if recognises(head)), None):
        return read
    return ras.parse_text if ras.is_ras_text(head) else None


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
    try:
        return load_json(text := without_colour(text))
    except BadInputError:
        if document := terminal.json_within(text):
            return load_json(document)
        raise


def _why_unknown(path: Path) -> str:
    if not path.stat().st_size:
        return "the file is empty"
    return f"not a format that fabriclens reads (docs/sources.md lists them). {WHAT_WAS_LOOKED_FOR}"
