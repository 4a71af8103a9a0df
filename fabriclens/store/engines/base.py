"""What the store needs of ClickHouse."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from clickhouse_driver.util.escape import escape_param

from fabriclens.model.errors import UnavailableError
from fabriclens.store.engines.deadlines import overdue

Parameters = Mapping[str, str | int | float | pa.Table]

CURRENT_SETTINGS = {
    "max_partitions_per_insert_block": 0,
    "do_not_merge_across_partitions_select_final": 1,
    "async_insert": 0,
    # For retention. A large cluster's day is over the size that ClickHouse drops by default.
    "allow_nondeterministic_mutations": 1,
    "max_partition_size_to_drop": 0,
    "max_table_size_to_drop": 0,
    "optimize_move_to_prewhere_if_final": 1,
    # Each query holds its own times, so what is compiled for it is never used again.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
}
_DISK_FULL = re.compile(r"NOT_ENOUGH_SPACE|No space left on device|Disk quota exceeded|Cannot reserve")
_DAMAGED = re.compile(
    r"CHECKSUM_DOESNT_MATCH|CORRUPTED_DATA|UNKNOWN_CODEC|TOO_LARGE_SIZE_COMPRESSED|CANNOT_DECOMPRESS|"
    r"CANNOT_READ_ALL_DATA|Checksum doesn't match"
)


class UnwritableError(UnavailableError):
    """The database takes no writes for now, but can be read."""


@dataclass(frozen=True)
class ServerRole:
    """How one database server keeps its tables."""

    cluster: str | None = None
    database: str = "fabriclens"
    shard: int = 1
    replica: str | None = None
    """Its name, if its shard has others."""

    def stored(self, table: str) -> str:
        """The table that holds this server's own rows."""
        return f"{table}_local" if self.cluster else table


class Database(Protocol):
    def execute(self, sql: str) -> None: ...

    def query(self, sql: str, parameters: Parameters) -> pa.Table:
        """Run a SELECT. `{name}` stands for a value, or for an external table if given one."""

    def insert(self, table: str, rows: pa.Table) -> None:
        """Return once the rows are on disk."""


class Member(Database, Protocol):
    """One server that holds rows."""

    role: ServerRole


class Engine(Database, Protocol):
    shared: bool
    """Other processes may write to it too."""

    def members(self) -> Sequence[Member]:
        """Tables are made and thinned on each."""

    def close(self) -> None: ...


def literal(value: str | int | float) -> str:
    """chDB's own parameters corrupt backslashes and refuse tabs, so the driver quotes for it."""
    return str(escape_param(value, None))


def bind(sql: str, parameters: Parameters, table_as: str) -> tuple[str, dict[str, pa.Table]]:
    """The text to run, and its external tables by name. `table_as` is how the text names one."""
    tables = {f"given_{name}": value for name, value in parameters.items() if isinstance(value, pa.Table)}
    bound = {
        name: table_as.format(f"given_{name}") if isinstance(value, pa.Table) else literal(value)
        for name, value in parameters.items()
    }
    return sql.format_map(bound), tables


def failure(database: str, message: str) -> UnavailableError:
    """ClickHouse's message, as what an operator can act on."""
    if _DISK_FULL.search(message):
        return UnwritableError(
            f"the disk of {database} is full; free some space, and writing goes on by itself"
        )
    if "TIMEOUT_EXCEEDED" in message or "Timeout exceeded: elapsed" in message:
        return overdue()
    if _DAMAGED.search(message) and (part := re.search(r"from part (\S+) in table (\S+)", message)):
        return UnavailableError(
            f"a data file of {database} is damaged: part {part[1]} of {part[2]}; restore it from a backup"
        )
    reason = re.sub(r"\s+", " ", message.partition("Stack trace")[0]).strip()
    return UnavailableError(f"{database} failed: {reason[:400]}")
