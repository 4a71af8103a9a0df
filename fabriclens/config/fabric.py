"""The fabric's sources, and what a site says of its topology."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from fabriclens.config.base import VIRTUAL_PORTS, Interval, Section
from fabriclens.model.errors import BadInputError
from fabriclens.model.names import host_of, short_name
from fabriclens.model.records import Record, Records

PortNumber = Annotated[int, Field(ge=1, le=65535)]
# A longer gap between two readings gives no sample.
PollInterval = Annotated[float, Field(ge=0.1, le=300)]
_NONE = SecretStr("")
_NETBOX_FILTERS = (
    *("region", "site_group", "site", "location", "rack", "tenant"),
    *("device", "device_role", "device_type", "name", "type", "tag"),
)


def revealed(secret: SecretStr, key: str) -> str:
    """Read only where it is used, so that all users may read the config."""
    kind, _, name = (text := secret.get_secret_value()).partition(":")
    try:
        return (
            Path(name).read_text().strip() if kind == "file" else os.environ[name] if kind == "env" else text
        )
    except KeyError:
        raise BadInputError(f"{key}: ${name} is not set") from None
    except (OSError, UnicodeDecodeError) as error:
        raise BadInputError(
            f"{key}: {name} cannot be read: {getattr(error, 'strerror', 'not text')}"
        ) from None


def _expanded(lists: list[str]) -> list[str]:
    from fabriclens.formats.slurm.entries import expand_hosts

    return [name for text in lists for name in ([text] if text.startswith("[") else expand_hosts(text))]


def _checked_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url


def split_address(address: str, default_port: int) -> tuple[str, int]:
    host = host_of(address)
    port = address.removeprefix("[").removeprefix(host).removeprefix("]").removeprefix(":")
    if int(port or 0) > 65535:
        raise BadInputError(f"{address}: there is no such port")
    return host, int(port or default_port)


class _Switches(Section):
    switches: Annotated[list[str], AfterValidator(_expanded)] = []
    addresses: dict[str, str] = {}
    """Further switches, by the name that they are to have."""
    timeout_s: Interval = 5

    @model_validator(mode="after")
    def _names_some(self) -> Self:
        if not self.switches and not self.addresses:
            raise ValueError("needs switches or addresses")
        return self

    def by_name(self) -> dict[str, str]:
        shortened = {short_name(host_of(address)): address for address in self.switches}
        whole = {host_of(address): address for address in self.switches}
        return (shortened if len(shortened) == len(whole) else whole) | self.addresses


class SnmpConfig(_Switches):
    port: PortNumber = 161
    interval_s: PollInterval = 30
    topology_interval_s: Interval = 300
    community: SecretStr = _NONE
    user: str = ""
    auth: Literal["md5", "sha", "sha256", "sha512"] = "sha"
    auth_password: SecretStr = _NONE
    privacy: Literal["aes", "aes256"] = "aes"
    privacy_password: SecretStr = _NONE

    @model_validator(mode="after")
    def _has_one_version(self) -> Self:
        if bool(self.community.get_secret_value()) == bool(self.user):
            raise ValueError("needs either community (v2c) or user (v3)")
        if self.privacy_password.get_secret_value() and not self.auth_password.get_secret_value():
            raise ValueError("privacy_password needs auth_password")
        return self


class GnmiConfig(_Switches):
    vendor: str = "openconfig"
    port: PortNumber | None = None
    interval_s: PollInterval = 10
    user: str = ""
    password: SecretStr = _NONE
    tls: bool = True
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    server_name: str = ""
    unverified: Annotated[list[str], AfterValidator(_expanded)] = []
    """The switches whose certificates are not checked, by name."""

    @model_validator(mode="after")
    def _lists_its_own(self) -> Self:
        if strangers := sorted(set(self.unverified) - self.by_name().keys()):
            raise ValueError(f"unverified: {strangers[0]} is not the name of a switch of this section")
        if self.unverified and not self.tls:
            raise ValueError("unverified needs tls")
        return self


class SflowConfig(Section):
    listen: str = "127.0.0.1:6343"


class InfinibandConfig(Section):
    interval_s: PollInterval = 30
    topology_interval_s: Interval = 120
    timeout_s: Interval = 120
    adapter: str = Field(default="", pattern=r"^(\w[\w.-]*)?$")
    adapter_port: int = Field(default=1, ge=1, le=255)
    most_routes: int = Field(default=400_000, ge=0)


class _Web(Section):
    interval_s: PollInterval = 15
    timeout_s: Interval = 30
    token: SecretStr = _NONE
    ca_file: Path | None = None
    ignore_ports: list[str] = VIRTUAL_PORTS


class PrometheusConfig(_Web):
    url: Annotated[str, AfterValidator(_checked_url)]
    selector: str = ""
    backfill_hours: float = Field(default=24, ge=0)


class ExporterConfig(_Web):
    urls: Annotated[list[Annotated[str, AfterValidator(_checked_url)]], Field(min_length=1)]


def _known_filter(name: str) -> str:
    """NetBox ignores a filter that it does not know, and would send every site's cables."""
    if name.partition("__")[0].removesuffix("_id") not in _NETBOX_FILTERS and name[:3] != "cf_":
        raise ValueError(f"is none of {', '.join(_NETBOX_FILTERS)}")
    return name


class NetboxConfig(Section):
    url: Annotated[str, AfterValidator(_checked_url)]
    token: SecretStr = _NONE
    filters: dict[Annotated[str, AfterValidator(_known_filter)], str | int | list[str | int]] = {}
    interval_s: Interval = 900
    timeout_s: Interval = 60
    ca_file: Path | None = None


class PortLabel(Section):
    devices: str = Field(default="*", min_length=1)
    ports: str = Field(default="*", min_length=1)
    network: Literal["compute", "storage", "management"] | None = None
    plane: str | None = None


class TopologyConfig(Section):
    aliases: dict[str, str] = {}
    load_balancing: Literal["auto", "ecmp", "static", "adaptive"] = "auto"
    labels: list[PortLabel] = []

    def label_records(self) -> list[Record]:
        return [label.model_dump() for label in self.labels]

    def applied(self, records: Records) -> Records:
        """Changes the rows in place."""
        for rows in records.values() if self.aliases else ():
            for row in rows:
                for column in row.keys() & {"device", "peer_device", "host"}:
                    row[column] = self.aliases.get(str(row[column]), row[column])
        for row in records.get("devices", ()) if self.load_balancing != "auto" else ():
            row |= {"load_balancing": self.load_balancing} if row["role"] == "switch" else {}
        return records
