"""The causes that a finding can name."""

from enum import StrEnum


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
