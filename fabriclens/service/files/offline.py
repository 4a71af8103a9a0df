"""Answer from files alone, in a database that lasts for one question."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fabriclens.correlator.diagnosis.summary import summarise
from fabriclens.formats.files import WHAT_WAS_LOOKED_FOR
from fabriclens.formats.parsed import Parsed, Part
from fabriclens.model import units
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.causes import Cause
from fabriclens.model.errors import BadInputError
from fabriclens.model.questions.queries import JobsQuery, TopologyQuery, WhyQuery
from fabriclens.model.records import KINDS
from fabriclens.recordings.reading import checked_recording
from fabriclens.service.backend import LocalBackend
from fabriclens.service.files.assign_to_job import batches_for, file_records
from fabriclens.service.files.read import FileHints, JobFiles, gather, job_name
from fabriclens.service.files.snapshots import tie_snapshots
from fabriclens.store.queries.facts import read_cabled_clusters

_TIMINGS = ("iterations", "rank_profiles", "bandwidth_tests")


@contextmanager
def _temporary_backend(gathered: JobFiles) -> Iterator[LocalBackend]:
    """It holds the recordings."""
    with (
        checked_recording(gathered.recordings) as recording,
        tempfile.TemporaryDirectory(prefix="fabriclens-") as scratch,
        closing(LocalBackend.open(Path(scratch), create=True)) as backend,
    ):
        backend.store_all(recording.batches())
        yield backend


def survey_files(paths: Sequence[Path], hints: FileHints, query: TopologyQuery) -> Survey:
    gathered = gather(paths, hints)
    with _temporary_backend(gathered) as backend:
        cluster = query.cluster or next(iter(read_cabled_clusters(backend.engine)), None)
        backend.store_all(file_records(gathered, lambda _: (), cluster))
        survey = backend.topology(query)
    survey.blind_spots = [*gathered.notes, *survey.blind_spots]
    return survey


def why_from_files(
    paths: Sequence[Path], hints: FileHints, query: WhyQuery, baseline: Path | None = None
) -> Verdict:
    gathered = gather(paths, hints)
    with _temporary_backend(gathered) as backend:
        stored = backend.jobs(JobsQuery(cluster=query.cluster)).jobs
        named = sorted(
            {*(run.job for run in stored), *(str(row["job"]) for row in gathered.records.get("jobs", ()))}
        )
        if not hints.job and named and gathered.job not in named:
            if len(named) > 1:
                raise BadInputError(f"these files hold several jobs; name one of {units.listing(named, 8)}")
            hints = replace(hints, job=named[0])
            gathered = gather(paths, hints)
        if not named:
            _place_on_hosts(gathered)
        snapshots = tie_snapshots(gathered)
        cluster = stored[0].cluster if stored else query.cluster
        backend.store_all(batches_for(backend, gathered, partial(gather, paths, hints), cluster))
        if not backend.jobs(JobsQuery()).jobs:
            formats = sorted({part.parsed.format for part in gathered.parts})
            raise BadInputError(
                f"these files ({', '.join(formats)}) tell of no job; "
                "`fabriclens inspect` shows what they hold"
            )
        if baseline:
            query = query.model_copy(
                update={"baseline": _store_baseline(backend, baseline, hints, gathered.job, cluster)}
            )
        verdict = backend.why(gathered.job, query)
    verdict.blind_spots = [*gathered.notes, *verdict.blind_spots]
    has_progress = any(
        part.parsed.details.get("counter") or part.parsed.records.get(kind)
        for part in gathered.parts
        for kind in _TIMINGS
    )
    has_progress |= any(
        row["kind"] == "keyboard_interrupt" for row in gathered.records.get("job_messages", ())
    )
    if verdict.status == "unknown" and not (gathered.recordings or verdict.pace or has_progress):
        verdict.summary = summarise(verdict, "these files show no error, hang or fallback, and no step times")
        verdict.blind_spots.insert(0, f"Its steps. {WHAT_WAS_LOOKED_FOR}")
    if not any(finding.cause == Cause.TRANSPORT_FALLBACK for finding in verdict.findings):
        verdict.ruled_out += [
            f"Transport: {details['sends_with_gpudirect']:,} of NCCL's {details['sends']:,} sending "
            "connections use GPUDirect RDMA."
            for part in gathered.parts
            if (details := part.parsed.details).get("sends_with_gpudirect")
        ]
    return snapshots.added_to(verdict)


def _store_baseline(
    backend: LocalBackend, path: Path, hints: FileHints, job: str, cluster: str | None
) -> str:
    """Returns the name that it is filed under."""
    name = next((name for name in (job_name([path]), str(path)) if name != job), "baseline")
    earlier = gather([path], replace(hints, job=name))
    if earlier.recordings:
        raise BadInputError(f"{path} is a recording; give it after --logs, and its job's id as --baseline")
    for part in earlier.parts:
        # What its hosts' counters showed may overlap with the other run's time.
        part.parsed.records = {
            kind: rows for kind, rows in part.parsed.records.items() if "job" in KINDS[kind].columns
        }
    backend.store_all(file_records(earlier, lambda _: (), cluster))
    return name


def _place_on_hosts(gathered: JobFiles) -> None:
    """A kernel log among a job's logs is of one of its hosts."""
    records = gathered.records
    own = {"job": gathered.job, "step": gathered.step}
    hosts = {row["device"] for row in records.get("events", ()) if row["kind"] in ("xid", "host_error")}
    if "placements" not in records and hosts:
        placed = Parsed(
            "kernel-log", {"placements": [{**own, "host": host} for host in sorted(map(str, hosts))]}
        )
        gathered.parts.append(Part([], placed))
