"""Reports saved beside a job's logs. They name no job and no host, and may be of another time."""

from dataclasses import dataclass

from fabriclens.correlator.diagnosis.summary import summarise
from fabriclens.formats.rdma.growth import NIC_READINGS, Growth, growths
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.causes import Cause
from fabriclens.service.files.read import JobFiles
from fabriclens.service.files.snapshots import gpus, links
from fabriclens.service.files.snapshots.job import Job


@dataclass(frozen=True)
class Snapshots:
    job: Job
    reports: list[gpus.Report]
    ports: list[Growth]

    def added_to(self, verdict: Verdict) -> Verdict:
        """With what had to be assumed, and what totals show that give no samples."""
        for report in self.reports:
            report.qualify(verdict)
        known = [finding for finding in verdict.findings if finding.cause != Cause.UNEXPLAINED]
        if found := [finding for port in self.ports for finding in links.judge(port, self.job, verdict)]:
            verdict.findings[len(known) : len(known)] = found
            if not known and verdict.status not in ("hung", "failed"):
                verdict.status, verdict.lost_s = "slow", verdict.lost_s or None
                verdict.summary = summarise(verdict, "")
        odd = [text for report in self.reports for text in report.left_open(verdict)]
        verdict.blind_spots[:0] = [f"{text}." for text in odd]
        if odd and verdict.status == "healthy":
            verdict.status = "unknown"
            verdict.summary = summarise(verdict, f"its pace is steady, but {odd[0]}")
        return verdict


def tie_snapshots(gathered: JobFiles) -> Snapshots:
    """Changes the snapshots' records to be of the job's hosts, GPUs and time, as far as they can be."""
    job = Job.of(gathered)
    reports = gpus.tie(gathered, job)
    readings = [part for part in gathered.parts if part.parsed.format in NIC_READINGS]
    for part in readings:
        details = part.parsed.details
        details["device"] = job.host_of(part, details["device"]) or details["device"]
        if not gathered.recordings:
            # With no cables or RDMA names to tie them to, they are judged by their totals.
            for kind in ("port_samples", "events"):
                part.parsed.records.pop(kind, None)
            gathered.notes = [note for note in gathered.notes if note not in part.parsed.notes]
    return Snapshots(job, reports, list(growths(part.parsed for part in readings)))
