"""GPU samples from a dcgm-exporter, in place of NVML."""

import httpx

from fabriclens.client import trusts_proxy
from fabriclens.collectors.base import Reading
from fabriclens.config import AgentConfig
from fabriclens.formats.gpu.dcgm import read_dcgm
from fabriclens.formats.parsed import Origin
from fabriclens.model.errors import UnavailableError
from fabriclens.model.records import Record

TIMEOUT_S = 10
_NO_REASONS = (
    "dcgm-exporter reports no clock reasons; add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to its counters file."
)


class DcgmExporter:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._last_xids: dict[str, float | None] = {}

    def read(self, now: float) -> Reading:
        url, host = self._config.dcgm_url, self._config.name
        try:
            response = httpx.get(url, timeout=TIMEOUT_S, trust_env=trusts_proxy(httpx.URL(url)))
            text = response.raise_for_status().text
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(f"no answer from agent.dcgm_url: {str(error).splitlines()[0]}") from None
        parsed = read_dcgm(text, Origin(now, host=host))
        if not (samples := parsed.records["gpu_samples"]):
            raise UnavailableError("agent.dcgm_url answers with no DCGM metrics; it should end in /metrics")
        # The metric is the last code seen, not a count, so only a change is news.
        xids = {gpu["gpu"]: gpu["values"].get("DEV_XID_ERRORS") for gpu in parsed.details["gpus"]}
        events: list[Record] = [
            {"ts": now, "device": host, "kind": "xid", "component": gpu, "code": str(int(code))}
            for gpu, code in xids.items()
            if code and self._last_xids.get(gpu, code) != code
        ]
        self._last_xids = xids
        limits = [_NO_REASONS] * all(sample["clock_reasons"] is None for sample in samples)
        return Reading({**parsed.records, "events": events}, frozenset({"gpus"}), limits)
