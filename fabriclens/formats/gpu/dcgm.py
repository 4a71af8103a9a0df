"""A scrape of dcgm-exporter."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from fabriclens.formats.gpu.pci import pci_name, pcie_gbps
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed, whole_number
from fabriclens.formats.prometheus.series import Series, parse_exposition
from fabriclens.model.records import Record

# DCGM's markers for "no value": the top of 64 bits, of a double's 48, and of 32 bits.
_BLANK_FROM, _BLANK_DOUBLE, _BLANK_32 = 0x7FFFFFFFFFFFF000, 140737488355328, 0x7FFFFFF0
METRIC = re.compile(r"^\s*(?:# (?:HELP|TYPE) )?DCGM_FI_\w+[{ ]", re.MULTILINE)


def read_dcgm(text: str, origin: Origin) -> Parsed:
    series, skipped = parse_exposition(text, origin.time, lambda name: name.startswith("DCGM_FI_"))
    parsed = read_scrape(((one, one.points[0][1]) for one in series), origin)
    parsed.skipped += skipped
    return parsed


def read_scrape(samples: Iterable[tuple[Series, float]], origin: Origin) -> Parsed:
    parsed = Parsed("dcgm-exporter", details={"gpus": []})
    # By GPU, then by MIG instance. An instance has its GPU's UUID, and is not added to it.
    values: dict[tuple[str, str], dict[str, dict[str, float | None]]] = defaultdict(lambda: defaultdict(dict))
    labelled = {}
    for sample, value in samples:
        labels = sample.labels
        own_host = (labels.get("Hostname") or labels.get("hostname") or UNKNOWN_HOST).split(".")[0]
        host = own_host if origin.host == UNKNOWN_HOST else origin.host
        if not (gpu := pci_name(labels.get("pci_bus_id", "")) or labels.get("UUID") or labels.get("gpu")):
            parsed.skipped += 1
            continue
        labelled[host, gpu] = labels
        instance, field = labels.get("GPU_I_ID", ""), sample.name.removeprefix("DCGM_FI_")
        values[host, gpu][instance][field] = _unless_blank(value)
    for (host, gpu), instances in values.items():
        labels, whole = labelled[host, gpu], instances.pop("", {})
        # Under MIG the whole GPU's clocks and power may be reported only with each instance.
        shared = {n: v for own in instances.values() for n, v in own.items() if n.startswith("DEV_")}
        place: Record = {"host": host, "gpu": gpu}
        parsed.records["gpus"].append(place | _identity(labels))
        parsed.records["gpu_samples"].append({"ts": origin.time, **place, **_columns(shared | whole)})
        parsed.details["gpus"].append(
            {"gpu": gpu, "pod": labels.get("pod") or None, "values": shared | whole, "mig": dict(instances)}
        )
    return parsed


def _identity(labels: dict[str, str]) -> Record:
    return {
        "index": whole_number(labels.get("gpu")),
        "minor": whole_number(labels.get("device", "").removeprefix("nvidia")),
        "uuid": labels.get("UUID"),
        "pci": pci_name(labels.get("pci_bus_id", "")),
        "model": labels.get("modelName"),
    }


def _unless_blank(value: float) -> float | None:
    blank = value >= _BLANK_FROM or 0 <= value - _BLANK_DOUBLE < 16 or 0 <= value - _BLANK_32 < 16
    return None if blank or math.isnan(value) or value < 0 else value


def _columns(values: dict[str, float | None]) -> Record:
    percent = values.get("DEV_GPU_UTIL")
    used = values.get("PROF_GR_ENGINE_ACTIVE") if percent is None else percent / 100
    reasons = values.get("DEV_CLOCKS_EVENT_REASONS", values.get("DEV_CLOCK_THROTTLE_REASONS"))
    return {
        "utilization": None if used is None else min(1, used),
        "sm_clock_mhz": values.get("DEV_SM_CLOCK"),
        "temperature_c": values.get("DEV_GPU_TEMP"),
        "power_w": values.get("DEV_POWER_USAGE"),
        "clock_reasons": None if reasons is None else int(reasons),
        "pcie_gbps": pcie_gbps(values.get("DEV_PCIE_LINK_GEN"), values.get("DEV_PCIE_LINK_WIDTH")),
    }
