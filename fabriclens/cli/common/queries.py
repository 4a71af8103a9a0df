"""From a command's options to a backend and a query."""

import getpass
import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from fabriclens.config import load_config
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.backend import Backend
from fabriclens.model.errors import BadInputError, describe_problems
from fabriclens.model.queries import NodesQuery
from fabriclens.model.times import parse_age
from fabriclens.questions.whose import users_job

if TYPE_CHECKING:
    from fabriclens.client import Client

Query = TypeVar("Query", bound=BaseModel)


def server_address(data: Path | None, server: str | None, config: Path | None) -> str | None:
    """None if a data folder is to be used. That wins over a server set in the environment."""
    if data and server and server != os.environ.get("FABRICLENS_SERVER"):
        raise BadInputError("give --data or --server, not both")
    return None if data else server or load_config(config).server


def connect(data: Path | None, server: str | None, config: Path | None) -> closing[Backend]:
    address = server_address(data, server, config)
    if data:
        from fabriclens.service.backend import LocalBackend

        return closing(LocalBackend.open(data))
    return closing(open_client(address, config))


def open_client(server: str | None, config: Path | None, timeout_s: float = 300) -> "Client":
    from fabriclens.client import Client

    settings = load_config(config)
    return Client(server or settings.server, timeout_s, settings.credentials())


def make_query(shape: type[Query], **fields: object) -> Query:
    for name in ("start", "end", "at"):
        if (age := parse_age(str(fields.get(name)))) is not None:
            fields[name] = max(0, time.time() - age)
    given = {shape.model_fields[name].alias or name: value for name, value in fields.items()}
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise BadInputError(describe_problems(error.errors())) from None


def ask_about_nodes(
    nodes: str | None,
    window: str | None,
    at: str | None,
    cluster: str | None,
    data: Path | None,
    server: str | None,
    config: Path | None,
) -> Nodes:
    from fabriclens.client import Client

    settings = load_config(config)
    window_s = settings.check.window_s if window is None else parse_age(window) or window
    # A node's own config says which of the server's clusters it is in.
    own = settings.cluster if "cluster" in settings.model_fields_set and not data else None
    query = make_query(NodesQuery, nodes=nodes, window_s=window_s, at=at, cluster=cluster or own)
    if not (address := server_address(data, server, config)):
        with connect(data, server, config) as backend:
            return backend.nodes(query)
    credentials = settings.credentials()
    # slurmd runs the check as root, which has the agent's token and perhaps no other.
    with suppress(BadInputError):
        credentials = credentials if credentials.token else settings.agent_credentials()
    with closing(Client(address, settings.check.timeout_s, credentials)) as client:
        return client.nodes(query)


def caller() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def own_job(backend: Backend, cluster: str | None, window: dict[str, float] | None = None) -> str:
    """The allocation that this shell is in, or else the caller's one running job."""
    inside = None if window else os.environ.get("SLURM_JOB_ID")
    return inside or users_job(backend, caller(), cluster, window or {})


def local_zone() -> str:
    import tzlocal

    with suppress(LookupError, ValueError, OSError):
        return tzlocal.get_localzone_name() or "UTC"
    return "UTC"
