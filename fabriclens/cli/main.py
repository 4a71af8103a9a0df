"""The `fabriclens` command."""

import os
import sys
from typing import Annotated

import typer

from fabriclens import __version__
from fabriclens.cli.data import demo, export, import_, inspect_, record
from fabriclens.cli.diagnose import (
    ask,
    avoid,
    check,
    doctor,
    flows,
    impact,
    jobs,
    offenders,
    path,
    topology,
    why,
)
from fabriclens.cli.operate import agent, alerts, collect, login, serve, token
from fabriclens.model.errors import FabriclensError
from fabriclens.model.units import printable

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    why.why,
    ask.ask,
    jobs.jobs,
    impact.impact,
    path.path,
    flows.flows,
    offenders.offenders,
    login.login,
    demo.demo,
):
    app.command()(command)
app.command(cls=check.Plugin)(check.check)
app.command()(avoid.avoid)
app.command("import")(import_.import_)
for service in (
    inspect_.inspect,
    record.record,
    export.export,
    doctor.doctor,
    topology.topology,
    serve.serve,
    agent.agent,
    collect.collect,
    token.token,
):
    app.command()(service)
app.add_typer(alerts.alerts, name="alerts")
app.command(hidden=True)(record.sample)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fabriclens {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Why is my job slow? Which job, which link, at what time."""


def main() -> None:
    # httpx loads its own command line, and with it most of rich, unless that seems to be missing.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        # A terminal without UTF-8 still gets an answer.
        reconfigure(errors="replace")
    try:
        app(prog_name="fabriclens")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except FabriclensError as error:
        sys.exit(f"fabriclens: {printable(str(error))}")
    except ModuleNotFoundError as error:
        sys.exit(f"fabriclens: this command needs {error.name}, which the agent-only install leaves out")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"fabriclens: {printable(where + (error.strerror or str(error)))}")
