"""The answer to "why is my job slow?"."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from fabriclens.model.shape import Shape
from fabriclens.model.times import moment

Status = Literal["healthy", "slow", "hung", "failed", "unknown"]
Confidence = Literal["high", "medium", "low"]
Basis = Literal["seen", "routed", "possible"]


class Cause(StrEnum):
    CONGESTION = "congestion"
    PFC_STORM = "pfc_storm"
    LINK_ERRORS = "link_errors"
    LINK_DOWN = "link_down"
    LINK_DEGRADED = "link_degraded"
    GPU_THROTTLE = "gpu_throttle"
    GPU_FAULT = "gpu_fault"
    PCIE_DEGRADED = "pcie_degraded"
    CPU_CONTENTION = "cpu_contention"
    IO_STALL = "io_stall"
    SLOW_RANK = "slow_rank"
    STALLED_RANK = "stalled_rank"
    WORKLOAD_IMBALANCE = "workload_imbalance"
    TRANSPORT_FALLBACK = "transport_fallback"
    QOS_MISMATCH = "qos_mismatch"
    BAD_PLACEMENT = "bad_placement"
    UNEXPLAINED = "unexplained"
    # Only a job's own files show these, so they make no episodes.
    DATA_LOADING = "data_loading"
    RESTART = "restart"
    LOW_BANDWIDTH = "low_bandwidth"
    DATA_CORRUPTION = "data_corruption"
    OUT_OF_MEMORY = "out_of_memory"
    JOB_ERROR = "job_error"
    COLLECTIVE_MISMATCH = "collective_mismatch"
    SETUP_ERROR = "setup_error"
    NETWORK_ERROR = "network_error"
    NODE_FAILURE = "node_failure"
    STORAGE_ERROR = "storage_error"
    TIME_LIMIT = "time_limit"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    KILLED = "killed"
    CRASH = "crash"


EPISODE_CAUSES = tuple(Cause)[: tuple(Cause).index(Cause.DATA_LOADING)]
ENDED_FROM_OUTSIDE = frozenset({Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.CANCELLED})
CABLE_CAUSES = frozenset({Cause.LINK_ERRORS, Cause.LINK_DOWN, Cause.LINK_DEGRADED})
NETWORK_CAUSES = CABLE_CAUSES | {Cause.CONGESTION, Cause.PFC_STORM}

_WORDS = {
    "pfc_storm": "a pause storm",
    "link_errors": "a lossy link",
    "link_down": "a link going down",
    "link_degraded": "a link below its speed",
    "gpu_throttle": "a throttled GPU",
    "gpu_fault": "a GPU fault",
    "pcie_degraded": "a slow PCIe link",
    "cpu_contention": "a shortage of CPU",
    "io_stall": "waits for storage",
    "slow_rank": "a slow rank",
    "stalled_rank": "a stalled rank",
    "workload_imbalance": "uneven work between its ranks",
    "transport_fallback": "a slow transport",
    "qos_mismatch": "a QoS mismatch",
    "bad_placement": "its placement",
    "unexplained": "something that was not measured",
    "data_loading": "waits for the data loader",
    "device_down": "a device going down",
    "telemetry_lost": "a loss of telemetry",
}


def cause_in_words(cause: str) -> str:
    """Works for causes that a newer server knows and this version does not."""
    return _WORDS.get(cause, cause.replace("_", " "))


class Location(Shape):
    model_config = ConfigDict(frozen=True)

    device: str | None = None
    port: str | None = None
    gpu: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, (self.device, self.port, self.gpu and f"GPU {self.gpu}")))


class Interval(Shape):
    start: datetime
    end: datetime

    @classmethod
    def between(cls, start: float, end: float) -> "Interval":
        return cls(start=moment(round(start, 3)), end=moment(round(end, 3)))

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


class Loss(Interval):
    lost_s: float | None = None


class Finding(Shape):
    cause: str
    title: str | None = Field(
        default=None, description="The cause in words, where they say more than its name."
    )
    signature: str | None = Field(default=None, description="The id of the log signature that it rests on.")
    owner: str | None = Field(
        default=None, description="Of an error, who can mend it: job, setup or cluster."
    )
    location: Location | None = None
    peer: Location | None = Field(default=None, description="The other end of the cable at `location`.")
    mechanism: str | None = Field(
        default=None, description="Of congestion: collision, incast or oversubscription."
    )
    steps: list[str] = []
    ranks: list[int] = []
    aggressors: list[str] = []
    intervals: list[Loss] = []
    lost_s: float | None = None
    confidence: Confidence
    evidence: list[str] = []
    is_not: str | None = Field(default=None, description="What it is often mistaken for.")
    action: str

    def __str__(self) -> str:
        return (self.title or cause_in_words(self.cause)) + (f" on {self.location}" if self.location else "")


class StepPace(Shape):
    step: str
    window: Interval
    signal: Literal["iterations", "collectives", "throughput"]
    usual_s: float | None = Field(default=None, description="The usual iteration time.")
    slowness: list[float | None] = Field(description="Time per unit of work across the window; 1 is usual.")


class RankTime(Shape):
    """From a profiler's trace."""

    rank: int
    host: str | None = None
    compute_s: float
    exposed_communication_s: float = Field(description="In collectives, with no computation beside them.")
    idle_s: float

    @property
    def seconds(self) -> float:
        return self.compute_s + self.exposed_communication_s + self.idle_s

    @property
    def shares(self) -> tuple[float, float, float]:
        whole = self.seconds or 1
        return self.compute_s / whole, self.exposed_communication_s / whole, self.idle_s / whole


class Trend(Shape):
    shape: Literal["shift", "drift"]
    since: datetime
    slower_by: float = Field(description="0.12 means that the same work now takes 12% longer.")
    changes: list[str] = Field(description="What else changed at about that time.")


class Comparison(Shape):
    job: str
    run_start: datetime
    slower_by: float | None
    same_work: bool | None = Field(description="Whether an iteration sends the same bytes; null if unknown.")
    new_hosts: list[str]
    dropped_hosts: list[str]
    settings: list[str]


class Verdict(Shape):
    job: str
    cluster: str
    run_start: datetime
    window: Interval
    name: str | None = None
    user: str | None = None
    steps: list[str] = []
    hosts: int = 0
    gpus: int = 0
    status: Status
    summary: str
    lost_s: float | None = None
    findings: list[Finding] = []
    leads: list[str] = Field(
        default=[], description="Settings that often slow a job; their cost was not measured."
    )
    ruled_out: list[str] = []
    blind_spots: list[str] = []
    time_budget: dict[str, float] = Field(
        default={}, description="Seconds by use; they add up to the window."
    )
    pace: list[StepPace] = []
    rank_times: list[RankTime] = []
    trend: Trend | None = None
    baseline: Comparison | None = None
