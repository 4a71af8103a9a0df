import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson
from fabriclens.cli.common.output import print_json, print_table
from fabriclens.cli.common.source import Source
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, FabriclensError, UnavailableError

if TYPE_CHECKING:
    from fabriclens.config import Config
    from fabriclens.model.answers.reports import Check

TIMEOUT_S = 10  # for the server, while somebody waits at the terminal


@command()
def doctor(
    node: Annotated[bool, Option("--node", help="Check this machine, even if a server is named.")] = False,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Say which sources work, and what would close each gap.

    Checks the cluster if --server, --data or --cluster is given, and this machine otherwise.
    """
    from fabriclens.config import load_config
    from fabriclens.model.answers.reports import Checkup
    from fabriclens.model.questions.queries import ClusterQuery

    if node and source.data:
        raise BadInputError("give --node or --data, not both")
    if not node and (source.data or source.server or source.cluster):
        with source.connect() as backend:
            checkup = backend.doctor(source.query(ClusterQuery))
    elif not sys.platform.startswith("linux"):
        raise UnavailableError("the agent runs only on Linux; to check a cluster, give --server")
    else:
        from fabriclens.collectors.node.self_test import check_node

        settings = load_config(source.config)
        checkup = Checkup(checks=[*check_node(settings.agent), *_server_checks(source.server, settings)])
    if as_json:
        print_json(checkup)
        return
    several = len({check.cluster for check in checkup.checks}) > 1
    print_table(
        checkup.checks,
        {
            "SOURCE": lambda check: f"{check.cluster}: " * several + check.source,
            "STATE": lambda check: check.state,
            "WHERE": lambda check: units.listing(check.devices, 3),
            "NOTE": lambda check: check.text,
        },
    )


def _server_checks(server: str | None, settings: "Config") -> "Iterator[Check]":
    from fabriclens.client import Client
    from fabriclens.model.access import Credentials
    from fabriclens.model.answers.reports import Check
    from fabriclens.model.clocks import check_clock

    server, check = server or settings.server, partial(Check, devices=[settings.agent.name])
    try:
        with closing(Client(server, TIMEOUT_S, Credentials(ca_file=settings.ca_file))) as client:
            # Twice, so that setting up the connection does not count.
            offsets = [time.time() - client.health().time for _ in range(2)]
    except FabriclensError as error:
        yield check(source="server", state="failed", text=f"{error} Its address is `server` in the config.")
        return
    yield check(source="server", state="works")
    try:
        with closing(Client(server, TIMEOUT_S, settings.agent_credentials())) as client:
            client.send({})
    except FabriclensError as error:
        text = f"An agent run by this user could not send records: {error}."
        yield check(source="agent_token", state="failed", text=text)
    state, text = check_clock(max(offsets))
    yield check(source="clock", state=state, text=text)
