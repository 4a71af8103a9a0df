"""The URL of a ClickHouse server or cluster."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from clickhouse_driver.util.helpers import parse_url

from fabriclens.model.errors import BadInputError

_FORM = "clickhouse://USER:PASSWORD@HOST:9000/DATABASE?cluster=NAME, or clickhouses:// for TLS"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    database: str
    cluster: str | None
    options: dict[str, Any] = field(repr=False)
    """The driver's: user, password, TLS, other hosts."""
    settings: dict[str, Any]

    def __str__(self) -> str:
        return f"ClickHouse at {self.host}:{self.port}"

    @classmethod
    def parse(cls, url: str) -> "Address":
        """No message repeats the URL, which may hold a password."""
        try:
            scheme = urlsplit(url).scheme
            host, options = parse_url(url)
        except (ValueError, AttributeError, IndexError):
            scheme = host = ""
        if scheme not in ("clickhouse", "clickhouses") or not host:
            raise BadInputError(f"the ClickHouse URL is not of the form {_FORM}")
        settings, database = options.pop("settings", {}), options.pop("database", "fabriclens")
        cluster = settings.pop("cluster", None)
        for what, name, pattern in (("database", database, r"\w+"), ("cluster", cluster, r"[\w.-]+")):
            if name is not None and not re.fullmatch(pattern, name, re.ASCII):
                raise BadInputError(f"the {what} in the ClickHouse URL must be a plain name, not {name!r}")
        port = options.pop("port", 9440 if options.get("secure") else 9000)
        return cls(host, port, database, cluster, options, settings)
