import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, Server
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, FabriclensError, UnavailableError

if TYPE_CHECKING:
    from fabriclens.config import Config
    from fabriclens.model.answers.reports import Check


def doctor(
    node: Annotated[bool, Option("--node", help="Check this machine, even if a server is named.")] = False,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Say which sources work, and what would close each gap.

    Checks the cluster if --server, --data or --cluster is given, and this machine otherwise.
    """
    from fabriclens.cli.common.output import print_json, print_table
    from fabriclens.cli.common.queries import connect
    from fabriclens.config import load_config
    from fabriclens.model.answers.reports import Checkup
    from fabriclens.model.queries import ClusterQuery

    if node and data:
        raise BadInputError("give --node or --data, not both")
    if not node and (data or server or cluster):
        with connect(data, server, config) as backend:
            checkup = backend.doctor(ClusterQuery(cluster=cluster))
    elif not sys.platform.startswith("linux"):
        raise UnavailableError("the agent runs only on Linux; to check a cluster, give --server")
    else:
        from fabriclens.collectors.node.self_test import check_node

        settings = load_config(config)
        checkup = Checkup(
            checks=[
                *check_node(settings.agent),
                *_server_checks(server or settings.server, settings),
            ]
        )
    if as_json:
        print_json(checkup)
        return
    several = len({check.cluster for check in checkup.checks}) > 1
    print_table(
        ("SOURCE", "STATE", "WHERE", "NOTE"),
        (
            (f"{c.cluster}: " * several + c.source, c.state, units.listing(c.devices, 3), c.text)
            for c in checkup.checks
        ),
    )


def _server_checks(server: str, settings: "Config") -> "list[Check]":
    from fabriclens.client import Client
    from fabriclens.model.access import Credentials
    from fabriclens.model.answers.reports import Check
    from fabriclens.model.clocks import check_clock

    device, token = settings.agent.name, []
    try:
        with closing(Client(server, 10, Credentials(ca_file=settings.ca_file))) as client:
            # Twice, so that setting up the connection does not count.
            offsets = [time.time() - client.health().time for _ in range(2)]
    except FabriclensError as error:
        return [
            Check(
                source="server",
                state="failed",
                devices=[device],
                text=f"{error} Its address is `server` in the config.",
            )
        ]
    try:
        with closing(Client(server, 10, settings.agent_credentials())) as client:
            client.send({})
    except FabriclensError as error:
        text = f"An agent run by this user could not send records: {error}."
        token.append(Check(source="agent_token", state="failed", devices=[device], text=text))
    state, text = check_clock(max(offsets))
    return [
        Check(source="server", state="works", devices=[device]),
        *token,
        Check(source="clock", state=state, devices=[device], text=text),
    ]
