"""What AMD's library, amd-smi and AMD's exporter all measure, and the reading that it makes."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from fabriclens.formats.gpu.pci import pcie_gbps_of_rate
from fabriclens.formats.gpu.readings import MIN_HELD_SHARE, GpuReading
from fabriclens.formats.gpu.smi_fields import REASON_BITS

# The firmware's limiters, by NVML's nearest reason. PPT is the power cap; the board raises PROCHOT.
LIMITERS = {
    "ppt": "sw_power_cap",
    "socket_thermal": "sw_thermal_slowdown",
    "vr_thermal": "sw_thermal_slowdown",
    "hbm_thermal": "sw_thermal_slowdown",
    "prochot": "hw_slowdown",
}
# A field with all bits set has no value. As floats, so that 2**64 - 1 matches after a scrape has rounded it.
_BLANKS = {float(2**bits - 1) for bits in (16, 32, 64)}


def unless_blank(value: float | None) -> float | None:
    return value if value is not None and 0 <= value < 2**64 and float(value) not in _BLANKS else None


def by_limiter(value_of: Callable[[str], float | None]) -> dict[str, float]:
    return {name: value for name in LIMITERS if (value := value_of(name)) is not None}


@dataclass
class Measures:
    percent: float | None = None
    clocks_mhz: Iterable[float | None] = ()
    """Of each compute die (XCD)."""
    hotspot_c: float | None = None
    edge_c: float | None = None
    power_w: float | None = None
    gigatransfers: float | None = None
    lanes: float | None = None
    pcie_replays: float | None = None
    uncorrectable: float | None = None
    """In all blocks, xGMI's too."""
    deferred: float | None = None
    xgmi_uncorrectable: float | None = None
    xgmi_corrected: float | None = None
    ticks: float | None = None
    """The firmware's turns so far."""
    held_ticks: Mapping[str, float] = field(default_factory=dict)
    """Those in which each limiter held the clock."""
    held_percent: Mapping[str, float] = field(default_factory=dict)

    def fill(self, reading: GpuReading) -> GpuReading:
        # Old releases give zero for what they cannot read.
        clocks = [clock for clock in self.clocks_mhz if clock]
        held = {
            LIMITERS[name] for name, percent in self.held_percent.items() if percent >= 100 * MIN_HELD_SHARE
        }
        reading.sample = {
            "utilization": None if self.percent is None or self.percent > 100 else self.percent / 100,
            # The dies of idle partitions sleep, and would pull a mean down.
            "sm_clock_mhz": statistics.median_high(clocks) if clocks else None,
            "temperature_c": self.hotspot_c or self.edge_c or None,
            "power_w": self.power_w or None,
            "clock_reasons": sum(REASON_BITS[reason] for reason in held) if self.held_percent else None,
            "pcie_gbps": pcie_gbps_of_rate(self.gigatransfers, self.lanes),
        }
        totals = {
            "ecc_errors": self.uncorrectable and max(0, self.uncorrectable - (self.xgmi_uncorrectable or 0)),
            "nvlink_fatal": self.xgmi_uncorrectable,
            "nvlink_errors": self.xgmi_corrected,
            "pcie_errors": self.pcie_replays,
        }
        if self.ticks and self.held_ticks:
            reading.ticks = int(self.ticks)
            for name, ticks in self.held_ticks.items():
                bit = REASON_BITS[LIMITERS[name]]
                reading.held_ticks[bit] = reading.held_ticks.get(bit, 0) + int(ticks)
        reading.totals = {name: int(total) for name, total in totals.items() if total is not None}
        for state, count in (("deferred_ecc", self.deferred), ("xgmi_since_reset", self.xgmi_uncorrectable)):
            if count:
                reading.states[state] = f"{count:.0f} in all"
        return reading
