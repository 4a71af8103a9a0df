import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson
from fabriclens.cli.common.output import print_json
from fabriclens.cli.common.progress import progress
from fabriclens.model.errors import BadInputError, UnavailableError

if TYPE_CHECKING:
    from socket import socket

    from fabriclens.service.backend import LocalBackend


@command()
def demo(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the demo's data in this new folder.")
    ] = None,
    serve: Annotated[
        bool | None,
        typer.Option("--serve/--no-serve", help="Go on to serve the dashboard. Default: in a terminal."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The dashboard's. Default: 8471, or a free one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show verdicts for a real recording and for a simulated 512-GPU cluster, and their dashboard."""
    from fabriclens.service.backend import LocalBackend

    if data and data.is_dir() and any(data.iterdir()):
        raise BadInputError(f"{data} is not empty; the demo's data needs a folder of its own")
    if serve is None:
        serve = sys.stdout.isatty() and sys.stdin.isatty() and not as_json
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(port)) if serve else None
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fabriclens-"))
        backend = stack.enter_context(closing(LocalBackend.open(data or Path(scratch), create=True)))
        _show_tour(backend, as_json)
        if listener:
            from fabriclens.api.app import create_app
            from fabriclens.api.authentication import Authenticator
            from fabriclens.api.server import answer_on, url_of
            from fabriclens.config.serve import AccessConfig

            app = create_app(backend, authenticator=Authenticator(AccessConfig(), is_demo=True))
            print(f"Until Ctrl-C, the dashboard is at {url_of(listener)}", file=sys.stderr, flush=True)
            answer_on(listener, app)
        elif not as_json:
            hint = f"--data {data}" if data else "--data DIR, after `fabriclens demo --data DIR`"
            print(f"To ask more, run `fabriclens jobs`, `why`, `path` or `offenders` with {hint}.")
            print("For the dashboard, run `fabriclens demo --serve`.")


def _listen(port: int | None) -> "socket":
    from fabriclens.api.server import listen
    from fabriclens.config import DEFAULT_PORT

    try:
        return listen("127.0.0.1", DEFAULT_PORT if port is None else port)
    except UnavailableError:
        if port is not None:
            raise
        return listen("127.0.0.1", 0)


def _show_tour(backend: "LocalBackend", as_json: bool) -> None:
    from fabriclens.cli.common.verdict_text import print_verdict
    from fabriclens.cli.diagnose.impact import print_episodes
    from fabriclens.demo.tour import tour
    from fabriclens.model.answers.verdict import Verdict

    stops = tour(backend)
    if as_json:
        print_json([{"caption": c, "command": words, "answer": answer} for c, words, answer in stops])
        sys.stdout.flush()
        return
    while True:
        with progress("Working"):
            stop = next(stops, None)
        if not stop:
            return
        caption, words, answer = stop
        typer.secho(f"# {caption}\n$ fabriclens {words}", fg="cyan")
        if isinstance(answer, Verdict):
            print_verdict(answer)
        else:
            print_episodes(answer.episodes)
        print(flush=True)
