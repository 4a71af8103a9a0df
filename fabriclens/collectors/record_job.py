"""Sample one's own running job through `srun --overlap`, with no root and no server."""

import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson

from fabriclens.collectors.node.assembly import node_collectors
from fabriclens.collectors.node.processes import SAMPLER_MARK
from fabriclens.collectors.runtime.fact_tracker import FactTracker
from fabriclens.collectors.runtime.loop import health_record
from fabriclens.collectors.runtime.polling import Poller, stop_on_signals
from fabriclens.collectors.scheduler.commands import Commands
from fabriclens.collectors.scheduler.slurm import working
from fabriclens.config import AgentConfig
from fabriclens.formats.slurm.entries import Entry, to_records
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, NotFoundError, UnavailableError
from fabriclens.model.records import KINDS, SAMPLER_STEP, Records

# srun may take long to start a step, but not for ever.
START_WITHIN_S = 120
MAX_FAILURES_SHOWN = 5  # every node tends to fail alike
_BESIDE_THE_JOB = ("--overlap", "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--export=ALL")


@dataclass
class Sampled:
    job: Entry
    records: Records = field(default_factory=lambda: defaultdict(list))
    torn_lines: int = 0
    complaint: str = ""

    @property
    def notes(self) -> list[str]:
        sampled = {row.get("host") for row in self.records.get("host_samples", ())}
        silent = [host for host in self.job.hosts if host not in sampled]
        notes = [f"Nothing came from {units.listing(silent)}. {self.complaint}"] * bool(silent)
        failed = [row for row in self.records.get("source_states", ()) if row["state"] == "failed"]
        for row in failed[:MAX_FAILURES_SHOWN]:
            notes.append(f"{row['device']}: {row['collector']}: {row.get('text')}")
        return notes + [f"{self.torn_lines:,} torn lines were skipped."] * bool(self.torn_lines)


def sample_node(config: AgentConfig, job: str, seconds: float) -> None:
    """On each node. One record a line, because srun keeps only short lines whole."""
    stop, printing = stop_on_signals(), threading.Lock()

    def deliver(records: Records) -> None:
        with printing:
            for kind, rows in records.items():
                for row in rows:
                    known = {name: value for name, value in row.items() if value is not None}
                    os.write(sys.stdout.fileno(), orjson.dumps([kind, known]) + b"\n")

    pollers = [Poller(c, FactTracker(None), deliver, "record") for c in node_collectors(config, only_job=job)]
    for poller in pollers:
        poller.start(stop)
    stop.wait(seconds)
    stop.set()
    outcomes = {poller.collector.name: poller.outcome for poller in pollers}
    deliver({"source_states": [health_record(config.name, name, o) for name, o in outcomes.items() if o]})


def own_running_job(slurm: Commands, reference: str) -> Entry:
    try:
        jobs = [entry for entry in slurm.live(reference) if entry.step is None]
    except UnavailableError as error:
        raise NotFoundError(f"Slurm does not list job {reference}: {error}") from None
    job = next((it for it in jobs if reference in (it.job, it.alias) and it.state == "RUNNING"), None)
    if not job:
        raise NotFoundError(f"job {reference} is not running; for one that has ended, try `why --logs`")
    if job.uid != os.getuid():
        raise BadInputError(f"job {reference} belongs to {job.user}; only its owner can record it")
    with suppress(UnavailableError):
        return replace(job, gpu_indexes=slurm.gpu_indexes(job.job))
    return job


def sample_job(slurm: Commands, job: Entry, sampler: list[str], seconds: float) -> Sampled:
    """An interrupt ends the sampling early, and keeps what there is."""
    sampled, entries = Sampled(job), slurm.live(job.job)
    nodes = len(job.hosts)
    one_per_node = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    command = ["srun", f"--jobid={job.job}", f"--job-name={SAMPLER_STEP}", *one_per_node, *_BESIDE_THE_JOB]
    # The settings of an allocation that this shell is in would shape the step.
    environment = {
        n: v for n, v in os.environ.items() if not n.startswith("SLURM_") or n.startswith("SLURM_CONF")
    }
    with subprocess.Popen(
        [*command, *sampler],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment | {SAMPLER_MARK: "1"},
    ) as srun:
        limit = threading.Timer(seconds + START_WITHIN_S, srun.terminate)
        limit.start()
        with suppress(KeyboardInterrupt):
            _gather(srun.stdout or (), sampled)
        limit.cancel()
        srun.terminate()
    if not sampled.records:
        cause = sampled.complaint or "srun said nothing"
        raise UnavailableError(f"no node of job {job.job} was sampled: {cause}")
    with suppress(UnavailableError):
        entries += slurm.live(job.job)
    latest = {(entry.step, entry.start): entry for entry in working(entries) if entry.job == job.job}.values()
    known = to_records(it if it.step else replace(it, gpu_indexes=job.gpu_indexes) for it in latest)
    for kind, rows in known.items():
        sampled.records[kind] += [row | {"source": "slurm"} for row in rows]
    return sampled


def _gather(lines: Iterable[bytes], sampled: Sampled) -> None:
    for line in lines:
        try:
            kind, row = orjson.loads(line)
            sampled.records[KINDS[kind].name].append(row)
        except (ValueError, KeyError, TypeError):
            if b'"' in line and b"Error" not in line and not line.startswith(b" "):
                sampled.torn_lines += 1
            elif not line.startswith(b"srun: error: ") or not sampled.complaint:
                sampled.complaint = line.decode(errors="replace").strip() or sampled.complaint
