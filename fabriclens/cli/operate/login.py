from contextlib import closing

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, ConfigFile, Server
from fabriclens.cli.common.output import note, print_json
from fabriclens.cli.common.source import open_client


@command()
def login(server: Server = None, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Print a short-lived link that signs you in to the dashboard."""
    from fabriclens.model.units import printable

    with closing(open_client(server, config)) as client:
        answer = client.login()
    if as_json:
        print_json(answer)
        return
    print(printable(answer.url or answer.path))
    note(
        f"Until {answer.until:%H:%M} UTC this signs anyone in, once, as {answer.user or 'an operator'}; keep "
        "it private."
    )
