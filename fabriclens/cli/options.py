"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_TIME = "Unix seconds, ISO 8601 with a zone, or an age such as 90m, 2h or 7d."

Job = Annotated[
    str | None,
    Argument(
        help="An id, JOB.STEP, an array task such as 7_3, or a name. Default: your running job.",
        show_default=False,
    ),
]
Data = Annotated[
    Path | None, Option("--data", metavar="DIR", help="Use the embedded database in this folder.")
]
Server = Annotated[
    str | None,
    Option(
        "--server", metavar="URL", envvar="FABRICLENS_SERVER", help="Ask this server. Default: the config's."
    ),
]
ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        envvar="FABRICLENS_CONFIG",
        help="Default: /etc/fabriclens/fabriclens.toml.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
From = Annotated[str | None, Option("--from", metavar="TIME", help=f"The window's start: {_TIME}")]
To = Annotated[str | None, Option("--to", metavar="TIME", help="The window's end.")]
At = Annotated[
    str | None, Option("--at", metavar="TIME", help="Take the run of the job that covers this time.")
]
Step = Annotated[str | None, Option("--step", help="Only this step.")]
Cluster = Annotated[str | None, Option("--cluster", help="Only this cluster.")]
Limit = Annotated[int, Option("--limit", min=1, help="At most this many rows.")]
