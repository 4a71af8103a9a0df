"""Bring a database of any earlier version up to this one.

New kinds and optional columns are added from the record definitions. Anything else, above all a
changed key, needs a step in MIGRATIONS.
"""

import logging
from collections.abc import Callable, Sequence

import pyarrow as pa

from fabriclens.model.errors import BadInputError, UnavailableError
from fabriclens.store.engines.base import Engine, Member, UnwritableError
from fabriclens.store.schema import TABLES, Table

log = logging.getLogger(__name__)

Migration = Callable[[Member], None]
_VERSIONS = Table("schema_version", {"number": "Int64"}, ("number",))


def _add_what_is_new(member: Member) -> None:
    role, engines = member.role, _engines(member)
    columns = member.query("SELECT table, name FROM system.columns WHERE database = currentDatabase()", {})
    present = {(row["table"], row["name"]) for row in columns.to_pylist()}
    wanted = [(table, name, engine) for table in TABLES for name, engine in table.engines(role).items()]
    for _, name, engine in wanted:
        if engines.get(name, engine) != engine:
            raise BadInputError(
                f"table {name} is a {engines[name]}, and this ClickHouse URL needs a {engine}; to change "
                "the layout, export the records and import them into a new database"
            )
    for table, name, engine in wanted:
        if name not in engines:
            member.execute(table.create_distributed(role) if engine == "Distributed" else table.create(role))
            continue
        for column in (column for column in table.columns if (name, column) not in present):
            # Another process, or another replica, may be quicker.
            member.execute(f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {table.column(column)}")


def _engines(member: Member) -> dict[str, str]:
    rows = member.query("SELECT name, engine FROM system.tables WHERE database = currentDatabase()", {})
    return dict(zip(rows["name"].to_pylist(), rows["engine"].to_pylist(), strict=True))


# Step N leads to version N. A step may be interrupted, so it must be safe to run again.
MIGRATIONS: Sequence[Migration] = (_add_what_is_new,)


def migrate(engine: Engine, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """A server of a cluster that is down is left for the next call."""
    members, failures = engine.members(), []
    for member in members:
        try:
            _migrate(member, migrations)
        except UnavailableError as error:
            failures.append(error)
    if len(failures) == len(members):
        raise failures[0]
    for failure in failures:
        log.warning("a server's tables could not be checked: %s", failure)


def _migrate(member: Member, migrations: Sequence[Migration]) -> None:
    # Each server keeps its own version.
    member.execute(_VERSIONS.create())
    found = max(member.query("SELECT number FROM schema_version", {})["number"].to_pylist(), default=0)
    if found > len(migrations):
        raise BadInputError(
            f"this database has schema version {found} and this fabriclens knows {len(migrations)}; "
            "upgrade it"
        )
    for number, step in enumerate(migrations[found:], start=found + 1):
        step(member)
        member.insert(_VERSIONS.name, pa.table({"number": [number]}))
    try:
        _add_what_is_new(member)
    except UnwritableError as error:
        # What it holds can still be read.
        log.warning("the tables and columns of this version could not be added yet: %s", error)
