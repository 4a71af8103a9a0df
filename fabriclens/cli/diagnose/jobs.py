from typing import Annotated

from typer import Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, From, Limit, To
from fabriclens.cli.common.output import note, print_json, print_table, when
from fabriclens.cli.common.source import Source


@command()
def jobs(
    user: Annotated[str | None, Option(help="Only this user's.")] = None,
    running: Annotated[bool, Option("--running", help="Only those that have not ended.")] = False,
    start: From = None,
    end: To = None,
    limit: Limit = 100,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """List the known jobs, newest first."""
    from fabriclens.model.questions.queries import JobsQuery

    query = source.query(JobsQuery, user=user, running=running, start=start, end=end, limit=limit)
    with source.connect() as backend:
        answer = backend.jobs(query)
    if as_json:
        print_json(answer)
        return
    print_table(
        answer.jobs,
        {
            "JOB": lambda run: run.job + (f" ({run.alias})" if run.alias else ""),
            "CLUSTER": lambda run: run.cluster,
            "USER": lambda run: run.user,
            "STATE": lambda run: run.state,
            "HOSTS": lambda run: run.hosts,
            "START (UTC)": lambda run: when(run.start),
            "END": lambda run: when(run.end),
            "NAME": lambda run: run.name,
        },
    )
    if answer.total > len(answer.jobs):
        note(f"{len(answer.jobs):,} of {answer.total:,} shown; raise --limit for more.")
