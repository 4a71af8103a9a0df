"""Bring a database of any earlier version up to this one.

New kinds and optional columns are added from the record definitions. Anything else, above all a
changed key, needs a step in MIGRATIONS.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa

from fabriclens.model.errors import BadInputError
from fabriclens.store.engine import Engine
from fabriclens.store.schema import TABLES, Table

Migration = Callable[[Engine], None]
_VERSIONS = Table("schema_version", {"number": "Int64"}, ("number",))


def _create_tables(engine: Engine) -> None:
    for table in TABLES:
        engine.execute(table.create())


# Step N leads to version N. A step may be interrupted, so it must be safe to run again.
MIGRATIONS: Sequence[Migration] = (_create_tables,)


def migrate(engine: Engine, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    engine.execute(_VERSIONS.create())
    found = max(engine.query("SELECT number FROM schema_version", {})["number"].to_pylist(), default=0)
    if found > len(migrations):
        raise BadInputError(
            f"this database has schema version {found} and this fabriclens knows {len(migrations)}; "
            "upgrade it"
        )
    for number, step in enumerate(migrations[found:], start=found + 1):
        step(engine)
        engine.insert(_VERSIONS.name, pa.table({"number": [number]}))
    _add_what_is_new(engine)


def _add_what_is_new(engine: Engine) -> None:
    stored = engine.query("SELECT table, name FROM system.columns WHERE database = currentDatabase()", {})
    present = {(row["table"], row["name"]) for row in stored.to_pylist()}
    for table in TABLES:
        missing = [name for name in table.columns if (table.name, name) not in present]
        if len(missing) == len(table.columns):
            engine.execute(table.create())
        else:
            for name in missing:
                engine.execute(f"ALTER TABLE {table.name} ADD COLUMN `{name}` {table.columns[name]}")
