from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.options import (
    JOB_HELP,
    AsJson,
    At,
    Cluster,
    ConfigFile,
    Data,
    From,
    Host,
    Patterns,
    Server,
    Step,
    To,
    Zone,
)
from fabriclens.model.errors import BadInputError


def why(
    words: Annotated[list[str] | None, Argument(metavar="[JOB]", help=JOB_HELP, show_default=False)] = None,
    logs: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH...",
            help="Judge from these logs, dumps, recordings or folders alone, with no server.",
        ),
    ] = None,
    step: Step = None,
    start: From = None,
    end: To = None,
    at: At = None,
    baseline: Annotated[str | None, Option(metavar="JOB", help="Compare with this earlier job.")] = None,
    host: Host = None,
    timezone: Zone = None,
    pattern: Patterns = None,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Say why a job is slow: the cause, the place and the minutes."""
    from fabriclens.cli.asking import caller, connect, make_query, own_job
    from fabriclens.cli.output import print_json
    from fabriclens.cli.verdict_text import print_verdict
    from fabriclens.model.queries import WhyQuery

    query = make_query(
        WhyQuery, step=step, start=start, end=end, at=at, baseline=baseline, cluster=cluster, user=caller()
    )
    # An option takes one value, so further paths arrive as arguments.
    words = words or []
    job = words.pop(0) if words and not (logs and _is_path(words[0])) else None
    if logs:
        from fabriclens.cli.hints import make_hints
        from fabriclens.service.from_files import why_from_files

        if data:
            raise BadInputError("give --logs or --data, not both; `fabriclens import` adds logs to a folder")
        hints = make_hints(job, step, host, timezone, pattern, config)
        verdict = why_from_files([*logs, *map(Path, words)], hints, query)
    elif words:
        raise BadInputError(f"name one job, not also {words[0]}; files go after --logs")
    else:
        with connect(data, server, config) as backend:
            verdict = backend.why(job or own_job(backend, cluster), query)
    (print_json if as_json else print_verdict)(verdict)


def _is_path(word: str) -> bool:
    """A mistyped file must not pass for a job's name."""
    return Path(word).exists() or "/" in word or Path(word).suffix[1:].isalpha()
