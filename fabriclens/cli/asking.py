"""From a command's options to a backend and a query."""

import getpass
import os
import re
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from fabriclens.config import load_config
from fabriclens.model import units
from fabriclens.model.backend import Backend
from fabriclens.model.errors import BadInputError, NotFoundError, describe_problems
from fabriclens.model.queries import JobsQuery

Query = TypeVar("Query", bound=BaseModel)
_AGE_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def server_address(data: Path | None, server: str | None, config: Path | None) -> str | None:
    """None if a data folder is to be used. That wins over a server set in the environment."""
    if data and server and server != os.environ.get("FABRICLENS_SERVER"):
        raise BadInputError("give --data or --server, not both")
    return None if data else server or load_config(config).server


def connect(data: Path | None, server: str | None, config: Path | None) -> closing[Backend]:
    address = server_address(data, server, config)
    if data:
        from fabriclens.service.lens import Lens

        return closing(Lens.open(data))
    from fabriclens.client import Client

    return closing(Client(address or ""))


def make_query(shape: type[Query], **fields: object) -> Query:
    for name in ("start", "end", "at"):
        if age := re.fullmatch(r"-?(\d+(?:\.\d+)?)([smhd])", str(fields.get(name))):
            fields[name] = max(0, time.time() - float(age[1]) * _AGE_UNITS[age[2]])
    given = {shape.model_fields[name].alias or name: value for name, value in fields.items()}
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise BadInputError(describe_problems(error.errors())) from None


def caller() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def own_job(backend: Backend, cluster: str | None) -> str:
    """The allocation that this shell is in, or else the caller's one running job."""
    if inside := os.environ.get("SLURM_JOB_ID"):
        return inside
    if (user := caller()) is None:
        raise BadInputError("your user name is not known; name a job")
    running = backend.jobs(JobsQuery(user=user, running=True, cluster=cluster)).jobs
    if not running:
        raise NotFoundError(f"{user} has no running job; name one (`fabriclens jobs` lists them)")
    if len(running) > 1:
        names = [f"{run.job} ({run.name})" if run.name else run.job for run in running]
        raise BadInputError(f"{user} has {len(running)} running jobs; name one of {units.listing(names, 8)}")
    return running[0].job
