import json
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, ConfigFile
from fabriclens.model.errors import BadInputError


@command()
def token(
    node: Annotated[str | None, Argument(help="The agent's name.", show_default=False)] = None,
    collect: Annotated[bool, Option("--collect", help="The token of `collect`, not of a node.")] = False,
    cluster: Annotated[str | None, Option(help="The node's cluster. Default: the config's.")] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Print the token of one node, or of `collect`. Run it where the server's agent key is."""
    from fabriclens.config import load_config
    from fabriclens.config.fabric import revealed
    from fabriclens.model.access import Node
    from fabriclens.model.sender_tokens import token_for

    if bool(node) == collect:
        raise BadInputError("give either a node's name or --collect")
    settings = load_config(config)
    if not (keys := settings.serve.access.agent_tokens):
        raise BadInputError("serve.access.agent_tokens has no key; make one with `openssl rand -hex 32`")
    key = revealed(keys[0], "serve.access.agent_tokens").strip()
    made = token_for(Node(cluster or settings.cluster, node) if node else None, key)
    print(json.dumps({"token": made}) if as_json else made)
