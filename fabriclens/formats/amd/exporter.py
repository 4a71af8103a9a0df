"""The metrics of AMD's device-metrics-exporter. Checked against its source, from 1.2.1 to 1.5.1."""

import re
from collections import defaultdict
from collections.abc import Iterable

from fabriclens.formats.amd.measures import Measures, by_limiter, unless_blank
from fabriclens.formats.gpu.readings import GpuReading
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed, whole_number
from fabriclens.formats.prometheus.series import Series

# By the field of `Measures`, the best first.
_MEASURES = {
    "percent": "gpu_gfx_activity",
    "hotspot_c": "gpu_junction_temperature",
    "edge_c": "gpu_edge_temperature",
    "power_w": "gpu_package_power gpu_average_package_power gpu_power_usage",
    "pcie_replays": "pcie_replay_count",
    "uncorrectable": "gpu_ecc_uncorrect_total",
    "deferred": "gpu_ecc_deferred_total",
    "xgmi_uncorrectable": "gpu_ecc_uncorrect_xgmi_wafl",
    "xgmi_corrected": "gpu_ecc_correct_xgmi_wafl",
    "ticks": "gpu_violation_current_accumulated_counter",
}
# By limiter, after gpu_violation_. The second names are those of 1.3.
_RESIDENCY = {
    "ppt": "ppt_residency",
    "socket_thermal": "socket_thermal_residency soc_thermal_residency",
    "vr_thermal": "vr_thermal_residency vr_thermal_tracking",
    "hbm_thermal": "hbm_thermal_residency",
    "prochot": "processor_hot_residency proc_hot_residency",
}
_NAMES = [
    *" ".join(_MEASURES.values()).split(),
    f"gpu_violation_(?:{'|'.join(' '.join(_RESIDENCY.values()).split())})_(?:accumulated|percentage)",
    *("gpu_clock", "gpu_health", "gpu_energy_consumed"),
]
# Other programs' metrics begin with gpu_ too, so only these count as its family.
WANTED = f"(?:amd_)?(?:{'|'.join(_NAMES)})"
_COMPUTE_CLOCK = re.compile("(?:GPU_CLOCK_TYPE_)?SYSTEM", re.IGNORECASE)
_NEEDED = {
    "activity": ("utilization", "GPU_GFX_ACTIVITY"),
    "clocks": ("sm_clock_mhz", "GPU_CLOCK"),
    "memory errors": ("ecc_errors", "GPU_ECC_UNCORRECT_TOTAL"),
}
_Values = dict[str, list[float]]


def read_gpus(samples: Iterable[tuple[Series, float]], origin: Origin, parsed: Parsed) -> list[GpuReading]:
    values: dict[tuple[str, int], _Values] = defaultdict(lambda: defaultdict(list))
    labelled = {}
    for sample, value in samples:
        labels, name = sample.labels, sample.name.removeprefix("amd_")
        if (index := whole_number(labels.get("gpu_id"))) is None:
            parsed.skipped += 1
            continue
        # A GPU's first partition has the sensors and counters of the whole GPU.
        if whole_number(labels.get("gpu_partition_id")):
            continue
        own_host = (labels.get("hostname") or UNKNOWN_HOST).split(".")[0]
        place = (own_host if origin.host == UNKNOWN_HOST else origin.host, index)
        labelled[place], own = labels, values[place]
        is_wanted = name != "gpu_clock" or _COMPUTE_CLOCK.fullmatch(labels.get("clock_type", ""))
        if is_wanted and unless_blank(value) is not None:
            own[name].append(value)
    readings = [_reading(origin.time, *place, labelled[place], values[place]) for place in sorted(values)]
    known = {name for it in readings for name, value in (it.sample | it.totals).items() if value is not None}
    parsed.details["lacks"] = [
        f'AMD\'s exporter reports no {what}; add "{field}" to GPUConfig.Fields in its config.json.'
        for what, (column, field) in _NEEDED.items()
        if readings and column not in known
    ]
    parsed.details.setdefault("gpus", []).extend(
        {"gpu": it.gpu, "pod": labelled[place].get("pod") or None, "values": dict(values[place])}
        for it, place in zip(readings, sorted(values), strict=True)
    )
    return readings


def _reading(time: float, host: str, index: int, labels: dict[str, str], values: _Values) -> GpuReading:
    def first(names: str) -> float | None:
        """A sensor that the model lacks may be reported as zero."""
        found = [value for name in names.split() for value in values.get(name, ())]
        return next(filter(None, found), found[0] if found else None)

    def held(limiter: str, unit: str) -> float | None:
        return first(" ".join(f"gpu_violation_{name}_{unit}" for name in _RESIDENCY[limiter].split()))

    # No label has the PCI address, and the UUID is there only if the site asks for it.
    uuid, model = (
        labels.get("gpu_uuid") or None,
        labels.get("card_series") or labels.get("card_model") or None,
    )
    reading = GpuReading(time, host, uuid or str(index), {"index": index, "uuid": uuid, "model": model})
    measures = Measures(
        clocks_mhz=values.get("gpu_clock", ()),
        held_ticks=by_limiter(lambda name: held(name, "accumulated")),
        held_percent=by_limiter(lambda name: held(name, "percentage")),
        **{field: first(names) for field, names in _MEASURES.items()},
    )
    if first("gpu_health") == 0:
        reading.states["exporter_unhealthy"] = ""
    reading.cached = hash(tuple((name, *own) for name, own in values.items()))
    return measures.fill(reading)
