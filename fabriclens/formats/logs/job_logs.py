"""A job's logs together: one file may date another's steps, or give the host of a rank that another names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fabriclens.formats.logs.job_log import JobLog
from fabriclens.formats.logs.job_output import JobOutput
from fabriclens.formats.logs.messages import fill_ranks_and_hosts
from fabriclens.formats.nccl import debug_log
from fabriclens.formats.nccl.leads import find_leads
from fabriclens.formats.parsed import Origin, Parsed, Part
from fabriclens.formats.progress.wall_clock import APART_S
from fabriclens.model.names import host_in_name

# Beside a log of a training that finished, an exception further from its file's end than this was survived.
LAST_LINES = 50
BEFORE_ERROR_S = 0.01  # undated steps end just before the error that stopped them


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
        if not (log.has_steps_or_errors or log.formats):
            return False
        self._logs[path] = log
        for name in log.formats:
            self.fed[name].append(path)
        return True

    def holds_only_messages(self, path: Path) -> bool:
        return not (self._logs[path].series or self._logs[path].formats)

    def parts(self, origin: Origin, others: Sequence[Part]) -> list[Part]:
        """`others` are the files that are no logs. The origin's time is when any file last changed."""
        ranks = debug_log.Ranks(self.output.nccl)
        self._place_messages(ranks)
        parts = list(self._each_file())
        times = (
            float(row.get("ts") or 0)
            for part in (*others, *parts)
            # A snapshot may be of another day.
            if not part.parsed.format.startswith(("nvidia-smi", "amd-smi"))
            for rows in part.parsed.records.values()
            for row in rows
        )
        stamps = (log.last_stamp for log in self._logs.values() if log.last_stamp)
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
        hosts |= {rank: process.host for rank, (process, _) in ranks.processes.items()}
        by_pid: dict[tuple[str, int], list[int]] = defaultdict(list)
        for (host, pid, _), rank in ranks.by_device.items():
            by_pid[host, pid].append(rank)
        messages = [message for log in self._logs.values() for message in log.messages.all()]
        for message in messages:
            if (
                message.host
                and message.pid
                and (it := self.output.nccl.process_of(message.host, message.pid))
            ):
                message.host = it.host
        known = {host for host, _ in self.output.nccl.processes} | {m.host for m in messages if m.host}
        known.update(hosts.values(), *(log.nccl_tests.hosts for log in self._logs.values()))
        for path, log in self._logs.items():
            # A host's own log may say whose it is only in its name.
            unplaced = [] if log.series else [message for message in log.messages.all() if not message.host]
            named = host_in_name(path, known) if unplaced else None
            for message in unplaced:
                message.host = named
        ranks_of_pids = {process: own[0] for process, own in by_pid.items() if len(own) == 1}
        fill_ranks_and_hosts(messages, hosts, ranks_of_pids)

    def _each_file(self) -> Iterator[Part]:
        """Those with steps first: the others' undated lines belong at their end."""
        logs = self._logs
        years = [log.last_stamp for log in logs.values() if log.last_stamp and log.has_years]
        stamps = [log.last_stamp for log in logs.values() if log.last_stamp]
        dates = [log.last_stamp for log in logs.values() if log.last_stamp and log.has_dates]
        stepless = {path: log for path, log in logs.items() if not log.steps}
        if any(log.finished for log in logs.values()):
            for log in stepless.values():
                log.messages.drop_exceptions(before=log.length - LAST_LINES)
        ends: dict[str, float] = {}
        timed: list[Part] = []
        for path, log in sorted(logs.items(), key=lambda item: (not item[1].steps, not item[1].last_stamp)):
            near = None if log.has_years else max(years or ([] if log.has_dates else dates), default=None)
            steps_ended = ends.get(path.stem) or max(ends.values(), default=0)
            latest = steps_ended or max(years or stamps, default=log.origin.time)
            if log.steps and not any(part.parsed.is_dated for part in timed):
                siblings = [other for at, other in stepless.items() if at.stem == path.stem]
                latest = _when_steps_stopped(siblings or list(stepless.values())) or log.origin.time
            if log.has_steps_or_errors:
                part = Part([path], log.read(latest, near))
                if log.steps:
                    timed.append(part)
                    rows = (*part.parsed.records["iterations"][-1:], *part.parsed.records["job_messages"])
                    ends[path.stem] = max(float(row["ts"] or 0) for row in rows) + APART_S
                yield part
            for parsed in (log.kernel.whole(), log.nccl_tests.whole(log.origin, str(path))):
                if parsed.format in log.formats:
                    yield Part([path], parsed)

    def _across_files(
        self, origin: Origin, ranks: debug_log.Ranks, others: Sequence[Part]
    ) -> Iterator[Parsed]:
        output = self.output
        watchdog = output.watchdog.take(origin)
        ranks_of_pids = {(host, pid): rank for (host, pid, _), rank in ranks.by_device.items()}
        timings = output.inspector.take(origin, ranks_of_pids, ranks.size)
        yield from (watchdog, timings)
        # Lines without a date belong with those that have one.
        dated = (*watchdog.records["rank_states"], *timings.records["collectives"])
        origin = replace(origin, time=max((float(row["ts"] or 0) for row in dated), default=origin.time))
        nccl = debug_log.whole_log(output.nccl, ranks, origin)
        nccl.records["job_messages"] = [
            {"ts": origin.time, **origin.in_step, **lead.record(), "line": number}
            for number, lead in enumerate(find_leads(output.nccl, has_nvlink=self._has_nvlink(others)))
        ]
        yield nccl

    def _has_nvlink(self, others: Sequence[Part]) -> bool:
        topologies = (part.parsed.details for part in others if part.parsed.format == "nvidia-smi-topology")
        if ways := [way for host in topologies for gpu in host["gpus"] for way in gpu["ways_to_gpus"]]:
            return all(way.startswith("NV") for way in ways)
        return any(log.settings.has_nvlink for log in self._logs.values())


def _when_steps_stopped(logs: Sequence[JobLog]) -> float | None:
    """By the first dated error of a job's other files."""
    times = [
        message.stamp + log.behind_s - (message.waited_s or 0)
        for log in logs
        for message in log.messages.all()
        if message.stamp and message.signature and message.signature.ends_a_job
    ]
    return min(times) - BEFORE_ERROR_S if times else None
