"""The program. Every module of `data`, `diagnose` and `operate` is loaded, and adds its command."""

import importlib
import os
import pkgutil
import sys
from typing import Annotated

import typer

from fabriclens import __version__
from fabriclens.cli import data, diagnose, operate
from fabriclens.cli.common.app import app
from fabriclens.model.errors import FabriclensError
from fabriclens.model.units import printable

# --help begins with these, the most asked for first. Any other command follows them.
_HELP_ORDER = [
    *("why", "ask", "jobs", "impact", "path", "flows", "offenders", "login", "demo", "check", "avoid"),
    *("import", "inspect", "record", "export", "doctor", "topology", "serve", "agent", "collect", "token"),
]

for package in (data, diagnose, operate):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
app.registered_commands.sort(key=lambda command: [*_HELP_ORDER, command.name].index(command.name))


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
