"""What the store needs of ClickHouse."""

from collections.abc import Mapping
from typing import Protocol

import pyarrow as pa
from clickhouse_driver.util.escape import escape_param

Parameters = Mapping[str, str | int | float | pa.Table]


class Engine(Protocol):
    def execute(self, sql: str) -> None: ...

    def query(self, sql: str, parameters: Parameters) -> pa.Table:
        """Run a SELECT. `{name}` stands for a value, or for an external table if given one."""

    def insert(self, table: str, rows: pa.Table) -> None:
        """Return once the rows are on disk."""

    def close(self) -> None: ...


def literal(value: str | int | float) -> str:
    """chDB's own parameters corrupt backslashes and refuse tabs, so the driver quotes for it."""
    return str(escape_param(value, None))
