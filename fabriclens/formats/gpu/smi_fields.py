"""What nvidia-smi tells of a GPU, under its names in XML, CSV and plain text, and the records from it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fabriclens.formats.gpu.pci import NARROW_LINK, pci_name, pcie_gbps
from fabriclens.formats.parsed import Parsed, leading_number, whole_number
from fabriclens.model.records import Record


class Names(NamedTuple):
    """Each holds alternatives, the best first. Text's are its headings, in lower case with underscores."""

    xml: str
    csv: str
    text: str


REASON_BITS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "display_clocks_setting": 0x100,
}
_REASONS_IN_TEXT = {
    "gpu_idle": "idle",
    "hw_thermal_slowdown": "hw_slowdown/hw_thermal_slowdown",
    "hw_power_brake_slowdown": "hw_slowdown/hw_power_brake_slowdown",
    "display_clocks_setting": "display_clock_setting",
}
_XML_LINK, _TEXT_LINK = "pci/pci_gpu_link_info", "pci/gpu_link_info"
_POWER = (
    "gpu_power_readings/power_draw gpu_power_readings/average_power_draw power_readings/power_draw "
    "gpu_power_readings/instant_power_draw gpu_power_readings/instantaneous_power_draw"
)


def _reason(name: str) -> Names:
    """Drivers before 535 say throttle for event."""
    words = ("event", "throttle")
    return Names(
        " ".join(f"clocks_{word}_reasons/clocks_{word}_reason_{name}" for word in words),
        " ".join(f"clocks_{word}_reasons.{name}" for word in words),
        " ".join(f"clocks_{word}_reasons/{_REASONS_IN_TEXT.get(name, name)}" for word in words),
    )


FIELDS = {
    "pci": Names("pci/pci_bus_id", "pci.bus_id gpu_bus_id", "pci/bus_id"),
    "uuid": Names("uuid", "uuid gpu_uuid", "gpu_uuid"),
    "index": Names("", "index", ""),
    "minor": Names("minor_number", "", "minor_number"),
    "model": Names("product_name", "name gpu_name", "product_name"),
    "used": Names("utilization/gpu_util", "utilization.gpu", "utilization/gpu"),
    "clock": Names(
        "clocks/sm_clock", "clocks.current.sm clocks.sm clocks.current.graphics clocks.gr", "clocks/sm"
    ),
    "max_clock": Names("max_clocks/sm_clock", "clocks.max.sm clocks.max.graphics", "max_clocks/sm"),
    "temperature": Names("temperature/gpu_temp", "temperature.gpu", "temperature/gpu_current_temp"),
    "power": Names(_POWER, "power.draw power.draw.average power.draw.instant", _POWER),
    "generation": Names(
        f"{_XML_LINK}/pcie_gen/current_link_gen",
        "pcie.link.gen.current pcie.link.gen.gpucurrent",
        f"{_TEXT_LINK}/pcie_generation/current",
    ),
    "lanes": Names(
        f"{_XML_LINK}/link_widths/current_link_width",
        "pcie.link.width.current",
        f"{_TEXT_LINK}/link_width/current",
    ),
    "max_lanes": Names(
        f"{_XML_LINK}/link_widths/max_link_width", "pcie.link.width.max", f"{_TEXT_LINK}/link_width/max"
    ),
    "reasons": Names("", "clocks_event_reasons.active clocks_throttle_reasons.active", ""),
} | {name: _reason(name) for name in REASON_BITS}
_NO_VALUE = re.compile(r"|N/A|\[.*\]|Not Supported|Unknown Error")


def pick(form: str, find: Callable[[str], str | None]) -> dict[str, str]:
    """The fields that have a value. `form` is one of `Names`."""
    values = {}
    for field, names in FIELDS.items():
        for name in getattr(names, form).split():
            if not _NO_VALUE.fullmatch(value := (find(name) or "").strip()):
                values[field] = value
                break
    return values


@dataclass
class Reading:
    """One GPU at one time."""

    ts: float
    values: dict[str, str]

    @property
    def pci(self) -> str | None:
        return pci_name(self.values.get("pci", ""))

    @property
    def gpu(self) -> str | None:
        index = whole_number(self.values.get("index"))
        return self.pci or self.values.get("uuid") or (None if index is None else str(index))

    @property
    def reasons(self) -> int | None:
        if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", mask := self.values.get("reasons", "")):
            return int(mask, 16)
        states = {bit: self.values[name] for name, bit in REASON_BITS.items() if name in self.values}
        return sum(bit for bit, state in states.items() if state == "Active") if states else None

    def number(self, field: str) -> float | None:
        return leading_number(self.values.get(field))

    def details(self) -> dict[str, object]:
        return {
            "gpu": self.gpu,
            "clock_reasons": [name for name, bit in REASON_BITS.items() if bit & (self.reasons or 0)],
            "max_sm_clock_mhz": self.number("max_clock"),
            "pcie_lanes": self.number("lanes"),
            "max_pcie_lanes": self.number("max_lanes"),
        }


def add_readings(parsed: Parsed, readings: Sequence[Reading], host: str) -> None:
    by_gpu: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        if gpu := reading.gpu:
            by_gpu[gpu].append(reading)
            parsed.records["gpu_samples"].append(_sample(reading, host))
        else:
            parsed.skipped += 1
    for gpu, (*_, last) in by_gpu.items():
        numbers: Record = {name: whole_number(last.values.get(name)) for name in ("index", "minor")}
        names: Record = {name: last.values.get(name) for name in ("uuid", "model")}
        parsed.records["gpus"].append({"host": host, "gpu": gpu, "pci": last.pci, **numbers, **names})
    parsed.details["gpus"] = [own[-1].details() for own in by_gpu.values()]
    parsed.records["events"] += _narrow_links(by_gpu, host)


def _sample(reading: Reading, host: str) -> Record:
    used = reading.number("used")
    return {
        "ts": reading.ts,
        "host": host,
        "gpu": reading.gpu,
        "utilization": None if used is None else min(1, used / 100),
        "sm_clock_mhz": reading.number("clock"),
        "temperature_c": reading.number("temperature"),
        "power_w": reading.number("power"),
        "clock_reasons": reading.reasons,
        "pcie_gbps": pcie_gbps(reading.number("generation"), reading.number("lanes")),
    }


def _narrow_links(by_gpu: dict[str, list[Reading]], host: str) -> Iterator[Record]:
    """An idle GPU lowers its link's generation, but keeps its lanes. A board may give few to all slots."""
    widths = {gpu: max(reading.number("lanes") or 0 for reading in own) for gpu, own in by_gpu.items()}
    peers = max(widths.values(), default=0)
    for gpu, own in by_gpu.items():
        lanes, most = widths[gpu], own[-1].number("max_lanes")
        if 0 < lanes < min(peers, most or peers):
            could = f"it can do x{most:.0f}; " if most else ""
            yield {
                "ts": own[len(own) // 2].ts,
                "device": host,
                "kind": NARROW_LINK,
                "component": gpu,
                "text": f"its PCIe link is narrow: x{lanes:.0f} lanes ({could}its peers: x{peers:.0f})",
            }
