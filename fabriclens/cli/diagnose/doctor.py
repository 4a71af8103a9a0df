import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson
from fabriclens.cli.common.output import note, print_json, print_table
from fabriclens.cli.common.source import Source
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, FabriclensError, UnavailableError

if TYPE_CHECKING:
    from fabriclens.config import Config
    from fabriclens.model.answers.reports import Check, Checkup

TIMEOUT_S = 10  # for the server, while somebody waits at the terminal


@command()
def doctor(
    node: Annotated[bool, Option("--node", help="Check this machine, even if a server is named.")] = False,
    bundle: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also save this machine's sources' raw output, without secrets."),
    ] = None,
    no_collect: Annotated[
        bool, Option("--no-collect", help="Leave the scheduler and the switches alone.")
    ] = False,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Say which sources work, and what would close each gap.

    Checks the cluster if --server, --data or --cluster is given, and this machine otherwise:
    the sources of the agent, and those that the config gives to `collect`.
    """
    from fabriclens.config import load_config
    from fabriclens.model.questions.queries import ClusterQuery

    if (node or bundle) and source.data:
        raise BadInputError(f"give {'--node' if node else '--bundle'} or --data, not both")
    if not (node or bundle) and (source.data or source.server or source.cluster):
        with source.connect() as backend:
            checkup = backend.doctor(source.query(ClusterQuery))
    elif not sys.platform.startswith("linux"):
        raise UnavailableError("the agent runs only on Linux; to check a cluster, give --server")
    else:
        settings = load_config(source.config)
        if bundle:
            checkup = _bundled(bundle, settings, source.server, with_collect=not no_collect)
        else:
            checkup = _with_server(_sources(settings, with_collect=not no_collect), settings, source.server)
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


def _sources(settings: "Config", *, with_collect: bool) -> "list[Check]":
    from fabriclens.collectors.cluster.self_test import check_collect
    from fabriclens.collectors.node.self_test import check_node

    return check_node(settings.agent) + (check_collect(settings) if with_collect else [])


def _with_server(checks: "list[Check]", settings: "Config", server: str | None) -> "Checkup":
    from fabriclens.model.answers.reports import Checkup

    collects = any(check.source.startswith("collect ") for check in checks)
    # Slurm's commands also work on nodes that run no `collect`, and hold no token for it.
    collects &= bool(settings.collect.model_fields_set)
    return Checkup(checks=[*checks, *_server_checks(server, settings, collects=collects)])


def _bundled(file: Path, settings: "Config", server: str | None, *, with_collect: bool) -> "Checkup":
    from fabriclens.collectors.bundle.archive import private_draft, write_bundle
    from fabriclens.collectors.bundle.capture import Capture
    from fabriclens.collectors.bundle.other_views import save_other_views

    capture = Capture(settings.agent)
    with private_draft(file) as out:
        with capture.running():
            checks = _sources(settings, with_collect=with_collect)
            views = save_other_views(settings.agent, capture.job_processes)
        checkup = _with_server(checks, settings, server)
        names = write_bundle(out, settings, checkup, capture.members, views)
    note(
        f"Saved {units.count(len(names), 'file')} in {file} ({units.size(file.stat().st_size)}). Secrets are "
        "removed, but not the names of hosts, users and jobs. Its README.md lists what it holds."
    )
    return checkup


def _server_checks(server: str | None, settings: "Config", *, collects: bool) -> "Iterator[Check]":
    from fabriclens.client import Client
    from fabriclens.collectors.cluster.assembly import with_collects_token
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
    senders = {"agent_token": "An agent"} | ({"collect.token": "`collect`"} if collects else {})
    for key, sender in senders.items():
        try:
            own = settings if key == "agent_token" else with_collects_token(settings)
            with closing(Client(server, TIMEOUT_S, own.agent_credentials())) as client:
                client.send({})
        except FabriclensError as error:
            text = f"{sender} run by this user could not send records: {error}."
            yield check(source=key, state="failed", text=text)
    state, text = check_clock(max(offsets))
    yield check(source="clock", state=state, text=text)
