"""Tie nvidia-smi's and amd-smi's reports to the job's hosts, GPUs and time, for the correlator to judge."""

from collections import defaultdict
from dataclasses import dataclass, field

from fabriclens.correlator.causes.gpu_throttle import STEADY_WITHOUT_REASON_SHARE
from fabriclens.formats.gpu.pci import NARROW_LINK
from fabriclens.formats.gpu.smi_fields import REASON_BITS
from fabriclens.formats.parsed import Parsed, Part
from fabriclens.formats.signatures.hardware import fault_of
from fabriclens.model import units
from fabriclens.model.answers.verdict import Confidence, Finding, Verdict
from fabriclens.model.causes import Cause
from fabriclens.model.events import Event
from fabriclens.model.records import BUSY_GPU_SHARE, Record
from fabriclens.service.files.read import JobFiles
from fabriclens.service.files.snapshots.job import WITHIN_REACH_S, Job

# Of many readings whose times cannot be used, the one with this share of slower clocks stands for all.
SLOW_CLOCK_QUANTILE = 0.25
# Readings of this share of an undated log's length are taken to have run beside it.
MIN_OVERLAP_SHARE = 0.5
# MI300X have been seen busy at 1,280 MHz and their cap of 750 W, and as busy at 2,100 MHz and 305 W.
AT_CAP_SHARE, OVER_WAITING_FACTOR = 0.9, 1.3
_LOWER: dict[Confidence, Confidence] = {"high": "medium", "medium": "low", "low": "low"}
_ALARMS = {
    "hw_power_brake_slowdown": "the power brake on",
    "hw_thermal_slowdown": "thermal slowdown",
    "sw_thermal_slowdown": "thermal slowdown",
    "hw_slowdown": "hardware slowdown",
}


@dataclass
class Report:
    """One file."""

    part: Part
    host: str
    own: set[str] | None = None
    """The job's GPUs in it. None if that is not known."""
    doubts: list[str] = field(default_factory=list)
    remedy: str = "run `fabriclens record` while the job works to see what that costs"
    odd: dict[str, str] = field(default_factory=dict)
    """What is plainly amiss with a GPU."""

    @property
    def name(self) -> str:
        return self.part.files[0].name

    def rows(self, kind: str) -> list[Record]:
        return self.part.parsed.records.get(kind, [])

    def busy(self) -> set[str]:
        return {str(row["gpu"]) for row in self.rows("gpu_samples") if _is_busy(row)}

    def findings_on_it(self, verdict: Verdict) -> list[Finding]:
        return [
            finding
            for finding in verdict.findings
            if finding.cause in (Cause.GPU_THROTTLE, Cause.PCIE_DEGRADED)
            and (place := finding.location)
            and place.device == self.host
            and place.gpu in (self.own or ())
        ]

    def qualify(self, verdict: Verdict) -> None:
        verdict.blind_spots[:0] = [doubt for doubt in self.doubts if doubt not in verdict.blind_spots]
        for finding in self.findings_on_it(verdict) if self.doubts else ():
            finding.confidence = _LOWER[finding.confidence]

    def left_open(self, verdict: Verdict) -> list[str]:
        """What is amiss and may be the job's, but could not be judged."""
        if self.findings_on_it(verdict):
            return []
        return [
            f"{self.name} shows GPU {gpu} {what}; {self.remedy}"
            for gpu, what in self.odd.items()
            if self.own is None or gpu in self.own
        ][:1]


def tie(gathered: JobFiles, job: Job) -> list[Report]:
    reports = []
    parts = [part for part in gathered.parts if part.parsed.format.startswith(("nvidia-smi-", "amd-smi"))]
    sampled = [part for part in parts if part.parsed.records.get("gpu_samples")]
    # `amd-smi list` comes first, as it has the addresses that `amd-smi metric` lacks.
    for part in sorted(parts, key=lambda part: bool(part.parsed.records.get("gpu_samples"))):
        # A recording has its own account of the job, and a report without a log has no job.
        if not part.parsed.records.get("gpus") or not (job.span or job.placements):
            continue
        host = job.host_of(part, str(part.parsed.records["gpus"][0]["host"]))
        stand_in = "its host" if len(sampled) <= 1 else "/".join(part.files[0].parts[-2:])
        report = Report(part, host or stand_in)
        if host and job.hosts and host not in job.hosts:
            gathered.notes.append(f"{report.name} is of {host}, which is not among the job's known hosts.")
            continue
        for row in (row for rows in part.parsed.records.values() for row in rows):
            row["device" if "device" in row else "host"] = report.host
        if not host:
            gathered.notes.append(f"{report.name} names no host; give --host, or put it in the file's name.")
        if not report.rows("gpu_samples"):
            _oddities(report, gathered.notes)
            continue
        if not gathered.recordings and not _move_into_run(report, job, gathered):
            part.parsed.records.clear()
            continue
        report.odd = _oddities(report, gathered.notes)
        samples = report.rows("gpu_samples")
        # In one look, a few that compute have no peers to be compared with.
        if len(samples) <= len(report.rows("gpus")) and 2 * len(computing := _computing(samples)) <= len(
            samples
        ):
            for row in computing:
                row["sm_clock_mhz"] = None
        if job.hosts and not host:
            report.remedy = "give --host to say which of the job's hosts that is"
        else:
            _find_own(report, job, gathered)
        reports.append(report)
    return reports


def _is_busy(sample: Record) -> bool:
    return float(1 if sample["utilization"] is None else sample["utilization"]) >= BUSY_GPU_SHARE


def _representative(samples: list[Record]) -> list[Record]:
    """One for each GPU."""
    by_gpu = defaultdict(list)
    for sample in samples:
        by_gpu[sample["gpu"]].append(sample)
    ranked = (
        sorted(list(filter(_is_busy, own)) or own, key=lambda row: float(row["sm_clock_mhz"] or 0))
        for own in by_gpu.values()
    )
    return [own[int(SLOW_CLOCK_QUANTILE * len(own))] for own in ranked]


def _computing(samples: list[Record]) -> list[Record]:
    """The GPUs that are slower than the fastest only because they work harder."""
    watts = [
        float(row["power_w"] or 0) for row in sorted(samples, key=lambda row: float(row["sm_clock_mhz"] or 0))
    ]
    if not (watts and watts[-1]):
        return []
    least = max(AT_CAP_SHARE * max(watts), OVER_WAITING_FACTOR * watts[-1])
    alarms = sum(REASON_BITS[name] for name in _ALARMS)
    return [
        r for r in samples if float(r["power_w"] or 0) >= least and not int(r["clock_reasons"] or 0) & alarms
    ]


def _oddities(report: Report, notes: list[str]) -> dict[str, str]:
    samples = _representative(report.rows("gpu_samples"))
    fastest = max((float(row["sm_clock_mhz"] or 0) for row in samples), default=0)
    computing = _computing(samples)
    odd = {}
    for row in samples:
        clock, reasons = float(row["sm_clock_mhz"] or 0), int(row["clock_reasons"] or 0)
        if alarm := next((text for name, text in _ALARMS.items() if reasons & REASON_BITS[name]), None):
            odd[str(row["gpu"])] = f"with {alarm}"
        elif row in computing:
            continue
        elif row["utilization"] and _is_busy(row) and 0 < clock < (1 - STEADY_WITHOUT_REASON_SHARE) * fastest:
            odd[str(row["gpu"])] = f"at {units.number(clock)} MHz (its peers: {units.number(fastest)} MHz)"
    for row in report.rows("events"):
        if row["kind"] == NARROW_LINK:
            odd[str(row["component"])] = "on a narrow PCIe link"
        elif fault := fault_of(Event(0, report.host, str(row["kind"]), "", str(row["code"]), "")):
            gpu, name = str(row["component"]), fault.brief or fault.title
            if fault.role != "context":
                odd[gpu] = f"with a fault: {name}"
            elif (note := f"{report.name} shows {name}. {fault.advice(report.host, gpu)}") not in notes:
                notes.append(note)
    return odd


def _move_into_run(report: Report, job: Job, gathered: JobFiles) -> bool:
    """False if it is of another time altogether."""
    samples, dated = report.rows("gpu_samples"), report.part.parsed.details["dated"]
    first, last = (pick(float(row["ts"] or 0) for row in samples) for pick in (min, max))
    start, end = job.span or (gathered.written, gathered.written)
    distance = job.distance_s(first, last)
    side = "after the log's last line" if distance > 0 else "before the log's first step"
    taken = f"{report.name} was taken {units.duration(abs(distance))} {side}"
    if dated and job.dated and abs(distance) > WITHIN_REACH_S:
        gathered.notes.append(f"{taken}, so it is not used. If that is wrong, check --timezone.")
        return False
    if not (dated and job.dated):
        lacking = "The log" if dated else report.name
        report.doubts.append(
            f"{lacking} has no dates, so the GPUs' report may be of another time than the job."
        )
    elif distance:
        report.doubts.append(f"{taken}; the GPUs may have been otherwise while the job ran.")
    if distance or not dated or not job.span:
        if dated and not job.dated and last - first >= MIN_OVERLAP_SHARE * (end - start) > 0:
            for row in samples:
                row["ts"] = float(row["ts"] or 0) + end - last
        else:
            near = [row for row in samples if not job.dated or _in_reach(row, job) or not dated]
            # One from before the job says nothing of a slowdown at its end.
            moment = end if distance >= 0 or not (dated and job.dated) else start + min(1, end - start)
            samples[:] = [row | {"ts": moment} for row in _representative(near)]
    for event in report.rows("events"):
        event["ts"] = min(max(float(event["ts"] or 0), start), end)
    return True


def _in_reach(sample: Record, job: Job) -> bool:
    time = float(sample["ts"] or 0)
    return abs(job.distance_s(time, time)) <= WITHIN_REACH_S


def _find_own(report: Report, job: Job, gathered: JobFiles) -> None:
    placed = {str(row["gpu"]) for row in job.placements if row["host"] == report.host and row.get("gpu")}
    addresses = sorted(name for name in placed if not name.isdigit())
    listed = [str(row["gpu"]) for row in report.rows("gpus")]
    if addresses:
        _join_by_address(report, addresses, gathered)
    elif placed:
        _join_by_number(report, placed, gathered)
    else:
        used = sorted(report.busy()) or listed
        if job.gpus and len(used) * len(job.hosts) > job.gpus:
            report.remedy = "add `scontrol show job -d` to say whether that is one of the job's"
            return
        report.own = set(used)
        if not job.gpus and len(listed) > 1:
            which = "the busy ones" if report.busy() else "all"
            report.doubts.append(
                f"The log names no GPUs, so {which} in {report.name} are taken for the job's."
            )
        placements: list[Record] = [
            {"job": gathered.job, "step": gathered.step, "host": report.host, "gpu": gpu} for gpu in used
        ]
        gathered.parts.append(Part([], Parsed(report.part.parsed.format, {"placements": placements})))


def _join_by_address(report: Report, addresses: list[str], gathered: JobFiles) -> None:
    """NCCL gives PCI addresses, and a table may have only indexes or UUIDs."""
    unnamed = [row for row in report.rows("gpus") if not row["pci"]]
    names = {
        str(row[key]): str(row["pci"])
        for row in gathered.records["gpus"]
        for key in ("index", "uuid")
        if row["host"] == report.host and "pci" in row and key in row
    }
    if any(row["gpu"] not in names for row in unnamed):
        # nvidia-smi lists GPUs in the order of their addresses.
        listed = [str(row["gpu"]) for row in unnamed]
        used = listed if len(listed) == len(addresses) else [gpu for gpu in listed if gpu in report.busy()]
        if len(used) != len(addresses):
            report.remedy = (
                "add pci.bus_id to its query, or for AMD the output of `amd-smi list`, to say whether "
                "that is one of the job's"
            )
            return
        names = dict(zip(used, addresses, strict=True))
    for row in unnamed:
        row["pci"] = names.get(str(row["gpu"]))
    for kind, key in (("gpus", "gpu"), ("gpu_samples", "gpu"), ("events", "component")):
        for row in report.rows(kind):
            row[key] = names.get(str(row[key]), row[key])
    report.odd = {names.get(gpu, gpu): what for gpu, what in report.odd.items()}
    report.own = set(addresses)


def _join_by_number(report: Report, numbers: set[str], gathered: JobFiles) -> None:
    """Slurm counts device files, or at some sites as nvidia-smi does. The job's GPUs are busy."""
    ways = [
        {str(row[key]): str(row["gpu"]) for row in report.rows("gpus") if str(row[key]) in numbers}
        for key in ("minor", "index")
    ]
    if len(report.rows("gpus")) == len(numbers) and all(len(way) < len(numbers) for way in ways):
        # Inside the job, nvidia-smi sees only the job's GPUs, and counts them from 0.
        ways = [
            dict(zip(sorted(numbers, key=int), (str(r["gpu"]) for r in report.rows("gpus")), strict=True))
        ]
    ways = [way for way in ways if len(way) == max(map(len, ways))]
    names, *others = [way for way in ways if set(way.values()) <= report.busy()] or ways
    if not names:
        report.remedy = "add index to its query to say whether that is one of the job's"
        return
    report.own = set(names.values())
    if any(set(other.values()) != report.own for other in others):
        report.doubts.append(
            f"Slurm's GPU numbers on {report.host} are taken for those of /dev/nvidia*, which nvidia-smi "
            "lists in another order; NCCL_DEBUG=INFO would show the job's GPUs for certain."
        )
    for part in gathered.parts:
        for row in part.parsed.records.get("placements", ()):
            if (row["job"], row["host"]) == (gathered.job, report.host):
                row["gpu"] = names.get(str(row.get("gpu")), row.get("gpu"))
