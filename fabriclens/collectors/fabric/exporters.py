"""Exporters, scraped directly."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import httpx

from fabriclens.collectors.fabric.device_tasks import DeviceTasks, until_next_interval
from fabriclens.collectors.fabric.http import (
    checked_url,
    client_options,
    skipped_limits,
    with_remedy,
    without_ignored,
)
from fabriclens.config.fabric import ExporterConfig
from fabriclens.formats.gpu.readings import GpuWatch
from fabriclens.formats.parsed import Origin
from fabriclens.formats.prometheus.metrics import read_series, wanted_names
from fabriclens.formats.prometheus.series import parse_exposition
from fabriclens.model.errors import UnavailableError
from fabriclens.model.names import short_name

_NO_METRICS = "It has none of the metrics that are read; the URL should end in /metrics."


class Exporters(DeviceTasks):
    def __init__(self, configs: Sequence[ExporterConfig]) -> None:
        watches = {}
        for config in configs:
            urls = [checked_url(url, "collect.exporters.urls") for url in config.urls]
            options = client_options(config, urls[0], "collect.exporters")
            for url in urls:
                # Without its password, and apart from the host's other exporters.
                name = f"{url.host}:{url.port or url.scheme}{url.path.removesuffix('/metrics')}"
                watches[name] = partial(self._watch, config, name, url, options)
        super().__init__("exporters", watches)

    async def _watch(
        self, config: ExporterConfig, name: str, url: httpx.URL, options: dict[str, Any]
    ) -> None:
        gpus = GpuWatch()
        async with httpx.AsyncClient(**options) as http:
            while True:
                asked_at = time.time()
                try:
                    response = await http.get(url)
                except httpx.HTTPError as error:
                    cause = str(error) or type(error).__name__
                    raise UnavailableError(f"No answer: {with_remedy(cause)}.") from None
                if not response.is_success:
                    status = f"HTTP status {response.status_code}"
                    raise UnavailableError(f"It answers with {with_remedy(status)}.")
                ts = (asked_at + time.time()) / 2
                series, torn = parse_exposition(response.text, ts, wanted_names().fullmatch)
                if not series:
                    raise UnavailableError(_NO_METRICS)
                series = without_ignored(series, config)
                parsed = read_series(series, Origin(ts, file=short_name(url.host)), gpus)
                limit = " ".join(skipped_limits(series, parsed.skipped + torn))
                if parsed.skipped and parsed.skipped >= len(series):
                    raise UnavailableError(limit)
                self.report(name, parsed.readings, parsed.records, limit)
                await until_next_interval(config.interval_s)
