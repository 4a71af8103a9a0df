"""A ClickHouse server or cluster, over its native protocol."""

import math
import queue
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa
from clickhouse_driver import Client
from clickhouse_driver.errors import Error, ErrorCodes, ServerException

from fabriclens.model.errors import BadInputError, FabriclensError, UnavailableError
from fabriclens.store.engines.base import (
    CURRENT_SETTINGS,
    Member,
    Parameters,
    ServerRole,
    UnwritableError,
    bind,
    failure,
)
from fabriclens.store.engines.deadlines import MAX_QUERY_S, seconds_left
from fabriclens.store.engines.url import Address

_CONNECTIONS = 16
# An older one may acknowledge rows that are not on disk yet.
OLDEST_VERSION = 22
# No setting in the URL or in a profile may turn these off.
_FIXED_SETTINGS = {"insert_distributed_sync": 1, "skip_unavailable_shards": 0, "insert_deduplicate": 0}
# Where a server has these, they overrule those above. An older one would log each as unknown.
_NEWER_SETTINGS = {"deduplicate_insert": "disable"}
# A shard that hangs, or is cut off, must count as down before agents give up.
_TIMEOUTS = {"receive_timeout": 20, "send_timeout": 20}
# A query that runs sends its progress; a longer silence is a server that hangs.
MAX_SILENCE_S = 45
# All processes use the same replica while it lives, so each reads what the others wrote.
_REPLICA_SETTINGS = {
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
    "max_replica_delay_for_distributed_queries": 10,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    # In milliseconds, and less than the wait for a shard.
    "insert_quorum_timeout": 15_000,
}
QUORUM = 2
_NO_QUORUM = {
    ErrorCodes.TOO_LESS_LIVE_REPLICAS,
    ErrorCodes.UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE,
    ErrorCodes.UNKNOWN_STATUS_OF_INSERT,
}
_AUTHENTICATION_FAILED = 516
_REFUSED = {
    ErrorCodes.UNKNOWN_USER,
    ErrorCodes.WRONG_PASSWORD,
    ErrorCodes.REQUIRED_PASSWORD,
    _AUTHENTICATION_FAILED,
}
_SHARD_DOWN = {
    ErrorCodes.ALL_CONNECTION_TRIES_FAILED,
    ErrorCodes.ALL_REPLICAS_ARE_STALE,
    ErrorCodes.ATTEMPT_TO_READ_AFTER_EOF,
    ErrorCodes.NETWORK_ERROR,
    ErrorCodes.SOCKET_TIMEOUT,
}
_ARROW_TYPES = {"String": pa.string(), "Nothing": pa.null(), "Float32": pa.float32(), "Float64": pa.float64()}
_ARROW_TYPES |= {f"{u}Int{n}": pa.type_for_alias(f"{u}int{n}") for u in ("", "U") for n in (8, 16, 32, 64)}
_CLICKHOUSE_TYPES = {arrow: name for name, arrow in _ARROW_TYPES.items()}


class Server:
    """One ClickHouse process."""

    def __init__(self, address: Address, role: ServerRole, settings: dict[str, Any]) -> None:
        self._address, self.role, self._settings = address, role, settings
        self._pool: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(_CONNECTIONS):
            self._pool.put(None)

    def execute(self, sql: str) -> None:
        self._run(sql, silence_s=MAX_QUERY_S)

    def query(self, sql: str, parameters: Parameters) -> pa.Table:
        sql, tables = bind(sql, parameters, "{}")
        external = [
            {
                "name": name,
                "structure": [(field.name, _CLICKHOUSE_TYPES[field.type]) for field in table.schema],
                "data": list(zip(*table.to_pydict().values(), strict=True)),
            }
            for name, table in tables.items()
        ]
        columns, types = self._run(sql, columnar=True, with_column_types=True, external_tables=external)
        arrays = [
            pa.array(values, _ARROW_TYPES[re.findall(r"\w+", type_)[-1]])
            for values, (_, type_) in zip(columns or [()] * len(types), types, strict=True)
        ]
        return pa.table(arrays, names=[name for name, _ in types])

    def insert(self, table: str, rows: pa.Table) -> None:
        columns = ", ".join(f"`{name}`" for name in rows.column_names)
        self._run(f"INSERT INTO {table} ({columns}) VALUES", list(rows.to_pydict().values()), columnar=True)

    def close(self) -> None:
        for client in [self._pool.get() for _ in range(_CONNECTIONS)]:
            if client:
                client.disconnect()

    def _run(self, sql: str, rows: object = None, silence_s: float = MAX_SILENCE_S, **options: Any) -> Any:
        left_s = math.ceil(seconds_left())
        client = self._pool.get()
        try:
            client = client or self._connect()
            connection = client.connection
            connection.send_receive_timeout = min(silence_s, left_s + 2)
            if connection.connected:
                connection.socket.settimeout(connection.send_receive_timeout)
            return client.execute(sql, rows, settings={"max_execution_time": left_s}, **options)
        except (Error, OSError, EOFError) as error:
            raise self._explained(error) from error
        finally:
            self._pool.put(client)

    def _connect(self) -> Any:
        address = self._address
        options = {"connect_timeout": 5, "send_receive_timeout": MAX_SILENCE_S, **address.options}
        with Client(address.host, address.port, database="system", **options) as first:
            databases, info = first.execute("SHOW DATABASES"), first.connection.server_info
            if info.version_major < OLDEST_VERSION:
                raise BadInputError(
                    f"{address} is version {info.version_major}.{info.version_minor}, too old to make writes "
                    f"durable; fabriclens needs {OLDEST_VERSION} or later"
                )
            if (address.database,) not in databases:
                first.execute(f"CREATE DATABASE IF NOT EXISTS `{address.database}`")
            names = ", ".join(f"'{name}'" for name in _NEWER_SETTINGS)
            known = first.execute(f"SELECT name FROM system.settings WHERE name IN ({names})")
        settings = CURRENT_SETTINGS | _TIMEOUTS | self._settings
        settings |= address.settings | _FIXED_SETTINGS | {name: _NEWER_SETTINGS[name] for (name,) in known}
        return Client(address.host, address.port, database=address.database, settings=settings, **options)

    def _explained(self, error: Exception) -> FabriclensError:
        message = str(getattr(error, "message", None) or error)
        if not isinstance(error, ServerException):
            hangs = self._address.cluster and isinstance(error, TimeoutError)
            return UnavailableError(
                f"{self._address}{', or a shard,' if hangs else ''} does not answer: {message}"
            )
        if error.code in _REFUSED:
            return BadInputError(f"{self._address} refuses the user or password in the URL")
        if error.code in _NO_QUORUM:
            return UnwritableError(
                f"a write to {self._address} has not reached two replicas, so it would not survive the loss "
                "of one; writing goes on by itself once they are up"
            )
        explained = failure(str(self._address), message)
        if error.code in _SHARD_DOWN and self._address.cluster:
            return UnavailableError(f"a shard is down, so nothing can be read or stored in full: {explained}")
        return explained


class ServerEngine(Server):
    """The server in the URL, through which a cluster is reached."""

    shared = True

    def __init__(self, url: str) -> None:
        address = Address.parse(url)
        role = ServerRole(cluster=address.cluster, database=address.database)
        others = _servers_of(address, role) if address.cluster else []
        replicated = any(role.replica for _, role in others)
        if replicated:
            address = _with_quorum(address)
        super().__init__(address, role, _REPLICA_SETTINGS if replicated else {})
        self._others = [Server(*other, {}) for other in others]

    def members(self) -> Sequence[Member]:
        return self._others or [self]

    def close(self) -> None:
        super().close()
        for server in self._others:
            server.close()


def _with_quorum(address: Address) -> Address:
    """The URL may ask for more replicas, or with `auto` for most of them, but not for fewer."""
    asked = str(address.settings.get("insert_quorum", ""))
    enough = asked == "auto" or (asked.isdecimal() and int(asked) >= QUORUM)
    return address if enough else replace(address, settings=address.settings | {"insert_quorum": QUORUM})


def _servers_of(address: Address, role: ServerRole) -> list[tuple[Address, ServerRole]]:
    """Each is reached directly, as ON CLUSTER needs a Keeper that a cluster without replicas may lack."""
    with closing(Server(address, role, {})) as entry:
        rows = entry.query("SELECT cluster, shard_num, host_name, port FROM system.clusters", {}).to_pylist()
    listed = [row for row in rows if row["cluster"] == address.cluster]
    if not listed:
        known = ", ".join(sorted({row["cluster"] for row in rows})) or "none"
        raise BadInputError(f"{address} has no cluster '{address.cluster}'; it has {known}")
    sizes = Counter(row["shard_num"] for row in listed)
    # The servers may talk to each other on a plain port, and to clients on one with TLS.
    same_ports = address.port in {row["port"] for row in listed}
    options = {name: value for name, value in address.options.items() if name != "alt_hosts"}
    servers = []
    for row in listed:
        host, port, shard = row["host_name"], row["port"], row["shard_num"]
        own = replace(address, host=host, port=port if same_ports else address.port, options=options)
        replica = f"{host}:{port}" if sizes[shard] > 1 else None
        servers.append((own, replace(role, shard=shard, replica=replica)))
    return servers
