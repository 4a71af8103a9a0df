"""A job's logs together: one file may date another's steps, or give the host of a rank that another names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fabriclens.formats.logs.job_log import JobLog
from fabriclens.formats.logs.job_output import JobOutput
from fabriclens.formats.logs.messages import place
from fabriclens.formats.nccl import debug_log
from fabriclens.formats.nccl.leads import find_leads
from fabriclens.formats.parsed import Origin, Parsed, Part
from fabriclens.formats.signatures import signatures
from fabriclens.model.names import host_in_name
from fabriclens.model.records import Record

# Beside a log of a training that finished, an exception further from its file's end than this was survived.
LAST_LINES = 50


class JobLogs:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns, self.output = patterns, JobOutput()
        self._logs: dict[Path, JobLog] = {}
        self.fed: dict[str, list[Path]] = defaultdict(list)
        """The files of each format that is read across files."""

    def begin(self, origin: Origin, format_: str = "training-log") -> JobLog:
        return JobLog(origin, self.output, self._patterns, format_)

    def keep(self, path: Path, log: JobLog) -> bool:
        """False if it holds nothing."""
        if not (log.tells_of_a_job or log.formats):
            return False
        self._logs[path] = log
        for name in log.formats:
            self.fed[name].append(path)
        return True

    def holds_only_messages(self, path: Path) -> bool:
        return not (self._logs[path].account or self._logs[path].formats)

    def parts(self, origin: Origin, others: Sequence[Part]) -> list[Part]:
        """`others` are the files that are no logs. The origin's time is when any file last changed."""
        ranks = debug_log.Ranks(self.output.nccl)
        self._place_messages(ranks)
        parts = list(self._each_file())
        times = (
            float(row.get("ts") or 0)
            for part in (*others, *parts)
            # A snapshot may be of another day.
            if not part.parsed.format.startswith("nvidia-smi")
            for rows in part.parsed.records.values()
            for row in rows
        )
        stamps = (log.dated_lines[-1].stamp for log in self._logs.values() if log.dated_lines)
        origin = replace(origin, time=max(times, default=0) or max(stamps, default=origin.time))
        return parts + [
            Part(self.fed[parsed.format], parsed)
            for parsed in self._across_files(origin, ranks, others)
            if parsed.format in self.fed
        ]

    def _place_messages(self, ranks: debug_log.Ranks) -> None:
        hosts = {
            rank: host for log in self._logs.values() for rank, host in log.messages.hosts_of_ranks.items()
        }
        hosts |= {rank: process.host for rank, (process, _) in ranks.holders.items()}
        by_pid: dict[tuple[str, int], list[int]] = defaultdict(list)
        for (host, pid, _), rank in ranks.of.items():
            by_pid[host, pid].append(rank)
        messages = [message for log in self._logs.values() for message in log.messages.all()]
        known = {host for host, _ in self.output.nccl.processes} | {m.host for m in messages if m.host}
        known.update(hosts.values(), *(log.benchmark.hosts for log in self._logs.values()))
        for path, log in self._logs.items():
            # A host's own log may say whose it is only in its name.
            unplaced = [] if log.account else [message for message in log.messages.all() if not message.host]
            named = host_in_name(path, known) if unplaced else None
            for message in unplaced:
                message.host = named
        place(messages, hosts, {process: own[0] for process, own in by_pid.items() if len(own) == 1})

    def _each_file(self) -> Iterator[Part]:
        """Those with steps first: the others' undated lines belong at their end."""
        logs = self._logs
        years = [log.dated_lines[-1].stamp for log in logs.values() if log.dated_lines and log.has_years]
        stamps = [log.dated_lines[-1].stamp for log in logs.values() if log.dated_lines]
        stepless = {path: log for path, log in logs.items() if not log.steps}
        if any(log.finished for log in logs.values()):
            for log in stepless.values():
                log.messages.drop_exceptions(before=log.length - LAST_LINES)
        ends: dict[str, float] = {}
        timed: list[Part] = []
        for path, log in sorted(logs.items(), key=lambda item: (not item[1].steps, not item[1].dated_lines)):
            near = None if log.has_years else max(years, default=None)
            latest = (
                ends.get(path.stem)
                or max(ends.values(), default=0)
                or max(years or stamps, default=log.origin.time)
            )
            if log.steps and not any(part.parsed.is_dated for part in timed):
                siblings = [other for at, other in stepless.items() if at.stem == path.stem]
                latest = _when_steps_stopped(siblings or list(stepless.values())) or log.origin.time
            if log.tells_of_a_job:
                part = Part([path], log.read(latest, near))
                if log.steps:
                    timed.append(part)
                    rows = (*part.parsed.records["iterations"][-1:], *part.parsed.records["job_messages"])
                    ends[path.stem] = max(float(row["ts"] or 0) for row in rows) + 1e-3
                yield part
            for parsed in (log.kernel.whole(), log.benchmark.whole(log.origin, str(path))):
                if parsed.format in log.formats:
                    yield Part([path], parsed)

    def _across_files(
        self, origin: Origin, ranks: debug_log.Ranks, others: Sequence[Part]
    ) -> Iterator[Parsed]:
        output = self.output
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
        origin = replace(origin, time=max(dated, default=origin.time))
        nccl = debug_log.whole_log(output.nccl, ranks, origin)
        ways = [
            way
            for part in others
            if part.parsed.format == "nvidia-smi-topology"
            for gpu in part.parsed.details["gpus"]
            for way in gpu["ways_to_gpus"]
        ]
        has_nvlink = (
            all(way.startswith("NV") for way in ways)
            if ways
            else any(log.has_nvlink for log in self._logs.values())
        )
        when: Record = {"ts": origin.time, **origin.in_step}
        nccl.records["job_messages"] = [
            when
            | {
                "line": number,
                "kind": lead.kind,
                "host": lead.host,
                "subject": lead.subject,
                "text": lead.text,
            }
            for number, lead in enumerate(find_leads(output.nccl, has_nvlink=has_nvlink))
        ]
        yield nccl


def _when_steps_stopped(logs: Sequence[JobLog]) -> float | None:
    """By the first dated error of a job's other files."""
    table = signatures()
    times = [
        message.stamp - (message.waited_s or 0)
        for log in logs
        for message in log.messages.all()
        if message.stamp and message.kind in table and table[message.kind].ends_a_job
    ]
    return min(times) - 1e-2 if times else None
