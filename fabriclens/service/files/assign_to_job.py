"""File what was gathered under a run, so that it can be stored."""

from collections.abc import Callable, Sequence

from fabriclens.formats.parsed import UNKNOWN_HOST
from fabriclens.formats.rdma.growth import growths
from fabriclens.formats.signatures import signatures
from fabriclens.model import units
from fabriclens.model.answers.reports import JobRun
from fabriclens.model.errors import BadInputError
from fabriclens.model.messages import FROM_LOGS
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import JobsQuery
from fabriclens.model.records import DEFAULT_CLUSTER, KINDS, Record, Records
from fabriclens.model.times import moment
from fabriclens.recordings.batches import Batch, check_body
from fabriclens.service.files.read import JobFiles

# A run that only files tell of reaches this far past their times; a trace is far shorter than a log.
MARGIN_S, TRACE_MARGIN_S = 1, 1e-3
# These tell of a job even where they give no record.
_OF_A_JOB = ("nccl-ras", "training-log", "nccl-log")


def batches_for(
    backend: Backend, gathered: JobFiles, gather_until: Callable[[float], JobFiles], cluster: str | None
) -> list[Batch]:
    """The logs' records, under the run that the backend knows if there is one."""

    def runs_of(job: str) -> list[JobRun]:
        return backend.jobs(JobsQuery(job=job, cluster=cluster or DEFAULT_CLUSTER)).jobs

    if not gathered.parts:
        return []
    latest = next(iter(runs_of(gathered.job)), None)
    if latest and latest.state != FROM_LOGS and latest.end and latest.end.timestamp() < gathered.written:
        # A file that was copied later has lost its time; what it does not date belongs in the run.
        again = gather_until(latest.end.timestamp())
        gathered.parts, gathered.written, gathered.notes = again.parts, again.written, again.notes
    return file_records(gathered, runs_of, cluster)


def file_records(
    gathered: JobFiles, runs_of: Callable[[str], Sequence[JobRun]], cluster: str | None = None
) -> list[Batch]:
    """`runs_of` gives a job's runs that are already known. Notes are added to `gathered`."""
    records = gathered.records
    own = [(kind, row) for kind, rows in records.items() for row in rows if _is_of_step(kind, row, gathered)]
    of_a_job = any(part.parsed.format in _OF_A_JOB for part in gathered.parts)
    if not of_a_job and all(_is_of_the_host(row) for _, row in own):
        records.pop("job_messages", None)
    else:
        start = _settle_run(gathered, records, own, runs_of(gathered.job))
        for kind, row in own:
            if KINDS[kind].is_span:
                row.setdefault("start", start)
    # `scontrol listpids` names its own jobs, and no time.
    undated = [row for row in records.get("placements", ()) if "start" not in row]
    for row in undated:
        runs = runs_of(str(row["job"]))
        row["start"] = runs[0].start.timestamp() if runs else gathered.written
    if any(
        UNKNOWN_HOST in (row.get("host"), row.get("device"))
        for rows in records.values()
        for row in rows
        if row.get("kind") != "watchdog_timeout"
    ):
        gathered.notes.append(
            f"Some files name no host, so they are filed under '{UNKNOWN_HOST}'; give --host."
        )
    ports = growths(part.parsed for part in gathered.parts)
    gathered.notes += filter(None, (port.why_no_samples() for port in ports))
    label = {"cluster": cluster} if cluster else {}
    batches, receipt = check_body({kind: [row | label for row in rows] for kind, rows in records.items()})
    if receipt.rejected:
        first, gathered.rejected = receipt.rejected[0], len(receipt.rejected)
        gathered.notes.append(
            f"{units.count(len(receipt.rejected), 'odd row')} left out; first, in {first.kind}: "
            f"{first.error}."
        )
    return batches


def _is_of_step(kind: str, row: Record, gathered: JobFiles) -> bool:
    """Slurm's own rows come with their times."""
    return "start" not in row and gathered.job in (
        row.get("job"),
        row.get("component") if kind == "events" else None,
    )


def _is_of_the_host(row: Record) -> bool:
    signature = signatures().get(str(row.get("kind")))
    return signature is not None and signature.is_of_a_host


def _settle_run(
    gathered: JobFiles, records: Records, own: list[tuple[str, Record]], known: Sequence[JobRun]
) -> float:
    """Returns the run's start. A run that is not known yet is added to the records."""
    samples = [row for _, row in own if "ts" in row and not _is_of_the_host(row)] + [
        row for row in records.get("events", ()) if row["source"] == "nccl-log"
    ]
    # With no other time to go by, a kernel log's must do.
    samples = samples or records.get("events") or records.get("job_messages", [])
    last = max((float(row["ts"] or 0) for row in samples), default=gathered.written)
    began = (
        float(row["ts"] or 0) - float(row.get("duration_s") or row.get("waited_s") or 0) for row in samples
    )
    margin_s = TRACE_MARGIN_S if "rank_profiles" in records else MARGIN_S
    first = max(0, min(began, default=last) - margin_s)
    listed = [
        JobRun(
            job=gathered.job,
            cluster="",
            start=moment(float(row["start"] or 0)),
            end=moment(float(row["end"] or 0)) if "end" in row else None,
        )
        for row in records.get("jobs", ())
        if row["job"] == gathered.job
    ]
    runs = [*listed, *known]
    run = next(
        (r for r in runs if r.start.timestamp() <= last and (not r.end or r.end.timestamp() >= first)), None
    )
    if run and run.state != FROM_LOGS:
        return run.start.timestamp()
    if not run and (real := next((r for r in runs if r.state != FROM_LOGS), None)):
        if not samples:
            return real.start.timestamp()
        raise BadInputError(
            f"job {gathered.job} began at {real.start:%Y-%m-%d %H:%M:%S} UTC, and these files end at "
            f"{moment(last):%Y-%m-%d %H:%M:%S} UTC, outside its run; give --timezone, or another --job"
        )
    # The log may have grown since it was last imported.
    start = run.start.timestamp() if run else first
    end = max(last + margin_s, run.end.timestamp() if run and run.end else 0)
    span: Record = {"job": gathered.job, "start": start, "end": end, "observed": end, "source": "logs"}
    records.setdefault("jobs", []).append(span | {"state": FROM_LOGS})
    records.setdefault("steps", []).append(span | {"step": gathered.step})
    return start
