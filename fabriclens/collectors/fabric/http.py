"""What asking Prometheus and scraping an exporter share."""

import fnmatch
import ssl
from functools import lru_cache
from typing import Any

import httpx

from fabriclens.client import trusts_proxy
from fabriclens.config.fabric import ExporterConfig, NetboxConfig, PrometheusConfig, revealed
from fabriclens.formats.prometheus.exporters import describe_unplaced
from fabriclens.formats.prometheus.series import Series
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

_LOGIN = "set `token`, or put USER:PASSWORD@ in its address"
# By words of the error.
_REMEDIES = {
    "HTTP status 401": _LOGIN,
    "HTTP status 403": _LOGIN,
    "HTTP status 404": "check the path of its address",
    "mismatch": "put the name that its certificate has in its address",
    "certificate has expired": "renew its certificate",
    "CERTIFICATE_VERIFY_FAILED": "set `ca_file` to its certificate or to its issuer's",
    "WRONG_VERSION_NUMBER": "begin its address with http://",
    "Connection refused": "check the port, and that it listens on more than its own loopback",
    "All connection attempts failed": "check the port, and that it listens on more than its own loopback",
}


def with_remedy(failure: str) -> str:
    return next((f"{failure}; {remedy}" for sign, remedy in _REMEDIES.items() if sign in failure), failure)


def skipped_limits(series: list[Series], skipped: int) -> list[str]:
    if not skipped:
        return []
    return describe_unplaced(series) or [
        f"{units.count(skipped, 'sample')} cannot be read; check a scrape with `promtool check metrics`."
    ]


def checked_url(text: str, key: str) -> httpx.URL:
    try:
        return httpx.URL(text)
    except httpx.InvalidURL as error:
        raise BadInputError(f"{key} is not an address: {error}") from None


def client_options(
    config: PrometheusConfig | ExporterConfig | NetboxConfig, url: httpx.URL, section: str
) -> dict[str, Any]:
    token = revealed(config.token, f"{section}.token")
    try:
        verify = ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise BadInputError(f"{section}.ca_file: {config.ca_file}: {error.strerror}") from None
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return {"headers": headers, "verify": verify, "timeout": config.timeout_s, "trust_env": trusts_proxy(url)}


@lru_cache(maxsize=1 << 14)
def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def without_ignored(series: list[Series], config: PrometheusConfig | ExporterConfig) -> list[Series]:
    patterns = tuple(config.ignore_ports)
    return [one for one in series if not _matches(one.labels.get("device", ""), patterns)]
