import sys
from typing import Annotated

from typer import Option

from fabriclens.cli.options import ConfigFile, Server
from fabriclens.model.errors import UnavailableError


def agent(
    server: Server = None,
    name: Annotated[str | None, Option(help="This device's name. Default: its short host name.")] = None,
    switch: Annotated[bool, Option("--switch", help="This is a Linux switch: report its routes.")] = False,
    config: ConfigFile = None,
) -> None:
    """Report this host's or switch's counters, neighbours and jobs."""
    if not sys.platform.startswith("linux"):
        raise UnavailableError("the agent runs only on Linux")
    from fabriclens.cli.output import start_logging
    from fabriclens.collectors.loop import run_collectors
    from fabriclens.collectors.node.assembly import node_collectors
    from fabriclens.config import load_config

    settings = load_config(config)
    own = settings.agent.model_copy(
        update=({"name": name} if name else {}) | ({"role": "switch"} if switch else {})
    )
    start_logging()
    run_collectors(node_collectors(own), settings, server or settings.server, source="agent", name=own.name)
