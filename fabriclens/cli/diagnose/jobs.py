from typing import Annotated

from typer import Option

from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, From, Limit, Server, To


def jobs(
    user: Annotated[str | None, Option(help="Only this user's.")] = None,
    running: Annotated[bool, Option("--running", help="Only those that have not ended.")] = False,
    start: From = None,
    end: To = None,
    limit: Limit = 100,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """List the known jobs, newest first."""
    from fabriclens.cli.common.output import note, print_json, print_table, when
    from fabriclens.cli.common.queries import connect, make_query
    from fabriclens.model.queries import JobsQuery

    query = make_query(
        JobsQuery, user=user, running=running, start=start, end=end, limit=limit, cluster=cluster
    )
    with connect(data, server, config) as backend:
        answer = backend.jobs(query)
    if as_json:
        print_json(answer)
        return
    print_table(
        ("JOB", "CLUSTER", "USER", "STATE", "HOSTS", "START (UTC)", "END", "NAME"),
        (
            (
                run.job + (f" ({run.alias})" if run.alias else ""),
                run.cluster,
                run.user,
                run.state,
                run.hosts,
                when(run.start),
                when(run.end),
                run.name,
            )
            for run in answer.jobs
        ),
    )
    if answer.total > len(answer.jobs):
        note(f"{len(answer.jobs):,} of {answer.total:,} shown; raise --limit for more.")
