"""What the correlator reads of each kind of sample, as SQL aggregates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fabriclens.model.times import MICROS


@dataclass(frozen=True, eq=False)
class SampleTable:
    table: str
    key: tuple[str, str]
    means: Mapping[str, str]
    highs: Mapping[str, str] = field(default_factory=dict)
    """Of single samples. A digest keeps their extremes, so that a short burst shows in it."""
    lows: Mapping[str, str] = field(default_factory=dict)
    began: str = "ts"
    heard: str = "count()"
    """Grows with the time that the samples cover."""

    @property
    def digests(self) -> str:
        return self.table.replace("samples", "digests")

    @property
    def digested(self) -> dict[str, str]:
        """A digest's numbers, by column."""
        return (
            {f"avg_{name}": sql for name, sql in self.means.items()}
            | {f"max_{name}": f"max({sql})" for name, sql in self.highs.items()}
            | {f"min_{name}": f"min({sql})" for name, sql in self.lows.items()}
        )


_GAUGES = {name: f"avg({name})" for name in ("gbps", "pcie_gbps", "queue_max_bytes", "mtu", "pfc_mask")}
_BURSTY = (
    "tx_bytes rx_bytes ecn_marked pause_sent_s pause_sent_frames pause_received_s pause_received_frames "
    "xmit_wait tx_discards rx_discards rx_errors cnp_received retransmits"
)
_RATES = f"{_BURSTY} tx_packets rx_packets link_downs cnp_ignored unpaused_bytes"
PORTS = SampleTable(
    "port_samples",
    ("device", "port"),
    _GAUGES
    | {"peak_tx_gbps": "max(peak_tx_gbps)"}
    | {name: f"sum({name}) / sumIf(interval_s, isNotNull({name}))" for name in _RATES.split()},
    highs={name: f"{name} / interval_s" for name in _BURSTY.split()} | {"queue_max_bytes": "queue_max_bytes"},
    lows={"gbps": "gbps", "pcie_gbps": "pcie_gbps"},
    began=f"(ts - toInt64(interval_s * {MICROS}))",
    heard="sum(interval_s)",
)
# NVML's reasons: thermal slowdown (software, hardware); hardware slowdown and the power brake.
GPU_FLAGS = {"too_hot": "bitAnd(clock_reasons, 96) != 0", "braked": "bitAnd(clock_reasons, 136) != 0"}
GPUS = SampleTable(
    "gpu_samples",
    ("host", "gpu"),
    {name: f"avg({name})" for name in ("utilization", "sm_clock_mhz", "temperature_c", "pcie_gbps")}
    | {name: f"avg({flag})" for name, flag in GPU_FLAGS.items()},
    # An idle GPU lowers both by design.
    lows={name: f"if(ifNull(utilization, 1) >= 0.3, {name}, NULL)" for name in ("sm_clock_mhz", "pcie_gbps")},
)
HOSTS = SampleTable(
    "host_samples",
    ("host", "job"),
    {
        name: f"avg({name})"
        for name in ("cpu_pressure", "io_pressure", "storage_requests", "storage_latency_s")
    },
)
MEASURED = (PORTS, GPUS, HOSTS)
