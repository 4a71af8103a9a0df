"""The exporters of GPUs' metrics, wherever their series come from."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from fabriclens.formats.amd import exporter as amd
from fabriclens.formats.gpu import dcgm
from fabriclens.formats.gpu.readings import GpuReading, records_of_file
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.prometheus.series import Series, parse_exposition


class GpuExporter(NamedTuple):
    name: str
    family: str
    """The pattern of all its metrics' names."""
    wanted: str
    """Of those that Prometheus is asked for."""
    read: Callable[[Iterable[tuple[Series, float]], Origin, Parsed], list[GpuReading]]
    """One scrape. It counts what it skips, and lists in `details["lacks"]` what the site should switch on."""


GPU_EXPORTERS = (
    GpuExporter("dcgm-exporter", dcgm.FAMILY, dcgm.WANTED, dcgm.read_gpus),
    GpuExporter("amd-exporter", amd.WANTED, amd.WANTED, amd.read_gpus),
)
METRIC = re.compile(
    rf"^\s*(?:# (?:HELP|TYPE) )?(?:{'|'.join(it.family for it in GPU_EXPORTERS)})[{{ ]", re.MULTILINE
)


@cache
def exporter_of(metric: str) -> GpuExporter | None:
    return next((it for it in GPU_EXPORTERS if re.fullmatch(it.family, metric)), None)


def parse_scrape(text: str, origin: Origin) -> tuple[Parsed, list[GpuReading]]:
    series, skipped = parse_exposition(text, origin.time, exporter_of)
    samples = defaultdict(list)
    for one in series:
        if exporter := exporter_of(one.name):
            samples[exporter].append((one, one.points[0][1]))
    parsed = Parsed(next(iter(samples), GPU_EXPORTERS[0]).name, details={"gpus": []}, skipped=skipped)
    return parsed, [gpu for exporter, own in samples.items() for gpu in exporter.read(own, origin, parsed)]


def read_scrape(text: str, origin: Origin) -> Parsed:
    parsed, readings = parse_scrape(text, origin)
    parsed.records.update(records_of_file(readings))
    return parsed
