"""`nvidia-smi -q -x`."""

import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from fabriclens.formats.gpu.pci import pci_name, pcie_gbps
from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.formats.stamps import any_stamp
from fabriclens.model.errors import BadInputError

_REASON_BITS = {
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
_POWER = (
    "gpu_power_readings/power_draw",
    "gpu_power_readings/average_power_draw",
    "gpu_power_readings/instant_power_draw",
    "power_readings/power_draw",
)
_LINK = "pci/pci_gpu_link_info"


def is_smi(head: str) -> bool:
    return "<nvidia_smi_log" in head


def read_smi(text: str, origin: Origin) -> Parsed:
    parsed = Parsed("nvidia-smi-xml", details={"gpus": []})
    # Several reports may follow each other, as from a loop.
    reports = re.findall(r"<nvidia_smi_log>.*?</nvidia_smi_log>", text, re.DOTALL)
    parsed.skipped = text.count("<nvidia_smi_log") - len(reports)
    if not reports:
        raise BadInputError("nvidia-smi's report is cut short")
    for report in reports:
        try:
            root = ElementTree.fromstring(report)
        except (ParseError, DefusedXmlException) as error:
            raise BadInputError(f"not valid XML: {error}") from None
        time = any_stamp(root.findtext("timestamp", ""), origin.zone, origin.time) or origin.time
        parsed.details = {"driver": root.findtext("driver_version"), "gpus": []}
        parsed.records["gpus"] = []
        gpus = root.findall("gpu")
        # A report of only some GPUs does not show their indexes.
        complete = whole_number(root.findtext("attached_gpus")) == len(gpus)
        for index, gpu in enumerate(gpus):
            _add_gpu(parsed, gpu, origin.host, time, index if complete else None)
    return parsed


def _number(gpu: Element, *paths: str) -> float | None:
    """The first that has a value. Values carry units, or say N/A."""
    found = (re.match(r"\s*(\d+(?:\.\d+)?)", gpu.findtext(path) or "") for path in paths)
    return next((float(match[1]) for match in found if match), None)


def _add_gpu(parsed: Parsed, gpu: Element, host: str, time: float, index: int | None) -> None:
    if not (pci := pci_name(gpu.findtext("pci/pci_bus_id") or gpu.get("id", ""))):
        parsed.skipped += 1
        return
    reasons = {
        name: reason.text
        for reason in (*gpu.findall("clocks_event_reasons/*"), *gpu.findall("clocks_throttle_reasons/*"))
        if (name := reason.tag.partition("_reason_")[2]) in _REASON_BITS and reason.text != "N/A"
    }
    active = [name for name, state in reasons.items() if state == "Active"]
    used = _number(gpu, "utilization/gpu_util")
    parsed.records["gpus"].append(
        {
            "host": host,
            "gpu": pci,
            "pci": pci,
            "index": index,
            "minor": whole_number(gpu.findtext("minor_number")),
            "uuid": gpu.findtext("uuid"),
            "model": gpu.findtext("product_name"),
        }
    )
    parsed.records["gpu_samples"].append(
        {
            "ts": time,
            "host": host,
            "gpu": pci,
            "utilization": None if used is None else min(1, used / 100),
            "sm_clock_mhz": _number(gpu, "clocks/sm_clock"),
            "temperature_c": _number(gpu, "temperature/gpu_temp"),
            "power_w": _number(gpu, *_POWER),
            "clock_reasons": sum(_REASON_BITS[name] for name in active) if reasons else None,
            "pcie_gbps": pcie_gbps(
                _number(gpu, f"{_LINK}/pcie_gen/current_link_gen"),
                _number(gpu, f"{_LINK}/link_widths/current_link_width"),
            ),
        }
    )
    parsed.details["gpus"].append(
        {
            "gpu": pci,
            "clock_reasons": active,
            "max_sm_clock_mhz": _number(gpu, "max_clocks/sm_clock"),
            "instant_power_w": _number(gpu, "gpu_power_readings/instant_power_draw"),
            "mig_devices": len(gpu.findall("mig_devices/mig_device")),
            "reason_totals_us": {
                counter.tag.removeprefix("clocks_event_reasons_counters_"): _number(counter, ".")
                for counter in gpu.findall("clocks_event_reasons_counters/*")
            },
            "ecc_totals": {
                counter.tag: _number(counter, ".") for counter in gpu.findall("ecc_errors/volatile/*")
            },
            "pids": [whole_number(pid.text) for pid in gpu.findall("processes/process_info/pid")],
        }
    )
