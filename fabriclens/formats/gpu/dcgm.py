"""The metrics of dcgm-exporter. Checked against its source of May 2026, and DCGM 4.6."""

import math
from collections import defaultdict
from collections.abc import Iterable

from fabriclens.formats.gpu.nvidia_states import nvidia_states, nvlink_domain
from fabriclens.formats.gpu.pci import pci_name, pcie_gbps
from fabriclens.formats.gpu.readings import GpuReading
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed, whole_number
from fabriclens.formats.prometheus.series import Series
from fabriclens.model.records import Record

# DCGM's markers for "no value": the top of 64 bits, of a double's 48, and of 32 bits.
_BLANK_FROM, _BLANK_DOUBLE, _BLANK_32 = 0x7FFFFFFFFFFFF000, 140737488355328, 0x7FFFFFF0
# After DCGM_FI_, the best first. DCGM 4.6 renamed many, and takes the old names too.
_FIELDS = {
    "percent": "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO",
    "active": "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO",
    "clock": "DEV_SM_CLOCK",
    "temperature": "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS",
    "power": "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS",
    "reasons": "DEV_CLOCKS_EVENT_REASONS DEV_CLOCK_THROTTLE_REASONS",
    "generation": "DEV_PCIE_LINK_GEN",
    "lanes": "DEV_PCIE_LINK_WIDTH",
    "xid": "DEV_XID_ERRORS DEV_XID_ERROR",
    "ecc": "DEV_ECC_DBE_VOL_TOTAL",
    # A row is remapped for an uncorrectable error, and only that is among the default counters.
    "bad_rows": "DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
    "remap_failed": "DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED",
    "remap_pending": "DEV_ROW_REMAP_PENDING DEV_RETIRED_PENDING DEV_PAGE_RETIRED_PENDING",
    "recovery_action": "DEV_GET_GPU_RECOVERY_ACTION DEV_GPU_RECOVERY_ACTION",
    "fabric": "DEV_FABRIC_MANAGER_STATUS",
    "fabric_health": "DEV_FABRIC_HEALTH_MASK",
    "clique": "DEV_FABRIC_CLIQUE_ID",
    "pcie_errors": "DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL",
    "nvlink_errors": "DEV_NVLINK_COUNT_RX_ERRORS DEV_NVLINK_RX_ERROR_TOTAL DEV_NVLINK_ERROR_DL_CRC "
    "DEV_NVLINK_CRC_ERROR_TOTAL DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL DEV_NVLINK_CRC_FLIT_ERROR_TOTAL",
    # It always grows, so it tells a new measurement from the last one served again.
    "energy": "DEV_TOTAL_ENERGY_CONSUMPTION",
}
_STATES = ("remap_failed", "remap_pending", "recovery_action", "fabric", "fabric_health")
_EACH_XID = "DCGM_EXP_XID_ERRORS_COUNT"
FAMILY = r"DCGM_(?:FI|EXP)_\w+"
WANTED = f"DCGM_FI_(?:{'|'.join(' '.join(_FIELDS.values()).split())})|{_EACH_XID}"
# What the default counters lack, with the line of the counters file that adds it.
_NEEDED = {
    "clock reasons": (_FIELDS["reasons"], "DCGM_FI_DEV_CLOCKS_EVENT_REASONS, gauge"),
    "memory errors": (_FIELDS["ecc"], "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, counter"),
    "Xids but the last": (_EACH_XID, f"{_EACH_XID}, gauge"),
}
_Values = dict[str, float | None]


def read_gpus(samples: Iterable[tuple[Series, float]], origin: Origin, parsed: Parsed) -> list[GpuReading]:
    # By GPU, then by MIG instance. An instance has its GPU's UUID, and is not added to it.
    values: dict[tuple[str, str], dict[str, _Values]] = defaultdict(lambda: defaultdict(dict))
    labelled: dict[tuple[str, str], dict[str, str]] = {}
    xids: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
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
        if field == _EACH_XID and (code := whole_number(labels.get("xid"))):
            xids[host, gpu][str(code)] = _unless_blank(value) or 0
    readings = []
    seen: set[str] = set()
    for (host, gpu), instances in values.items():
        labels, whole = labelled[host, gpu], instances.pop("", {})
        # Under MIG the whole GPU's clocks and power may be reported only with each instance.
        whole = {n: v for own in instances.values() for n, v in own.items() if "PROF_" not in n} | whole
        seen |= whole.keys()
        readings.append(_reading(GpuReading(origin.time, host, gpu, xids=xids[host, gpu]), labels, whole))
        parsed.details.setdefault("gpus", []).append(
            {"gpu": gpu, "pod": labels.get("pod") or None, "values": whole, "mig": dict(instances)}
        )
    parsed.details["lacks"] = [
        f"dcgm-exporter reports no {what}; add the line `{line}, {what}` to its counters file."
        for what, (fields, line) in _NEEDED.items()
        if seen.isdisjoint(fields.split())
    ]
    return readings


def _unless_blank(value: float) -> float | None:
    blank = value >= _BLANK_FROM or 0 <= value - _BLANK_DOUBLE < 16 or 0 <= value - _BLANK_32 < 16
    return None if blank or math.isnan(value) or value < 0 else value


def _reading(reading: GpuReading, labels: dict[str, str], values: _Values) -> GpuReading:
    own = {
        field: next((value for name in names.split() if (value := values.get(name)) is not None), None)
        for field, names in _FIELDS.items()
    }
    whole = {field: None if value is None else int(value) for field, value in own.items()}
    used = own["active"] if own["percent"] is None else own["percent"] / 100
    reading.identity = _identity(labels, whole["clique"])
    reading.sample = {
        "utilization": None if used is None else min(1, used),
        "sm_clock_mhz": own["clock"],
        "temperature_c": own["temperature"],
        "power_w": own["power"],
        "clock_reasons": whole["reasons"],
        "pcie_gbps": pcie_gbps(own["generation"], own["lanes"]),
    }
    reading.totals = {name: whole[name] for name in ("nvlink_errors", "pcie_errors", "bad_rows")}
    reading.totals["ecc_errors"] = whole["ecc"]
    reading.states = nvidia_states(**{name: own[name] for name in _STATES})
    if whole["xid"]:
        # The gauge keeps the last code after the count's window has passed it.
        reading.xids[str(whole["xid"])] = max(1, reading.xids.get(str(whole["xid"]), 0))
    reading.cached = hash((tuple(values.items()), tuple(reading.xids.items())))
    return reading


def _identity(labels: dict[str, str], clique: int | None) -> Record:
    return {
        "index": whole_number(labels.get("gpu")),
        "minor": whole_number(labels.get("device", "").removeprefix("nvidia")),
        "uuid": labels.get("UUID"),
        "pci": pci_name(labels.get("pci_bus_id", "")),
        "model": labels.get("modelName"),
        "nvlink_domain": nvlink_domain(labels.get("DCGM_FI_DEV_FABRIC_CLUSTER_UUID"), clique),
    }
