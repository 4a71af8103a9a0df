from typing import Annotated

from typer import Option

from fabriclens.cli.options import AsJson, At, Cluster, ConfigFile, Data, From, Job, Server, Step, To


def why(
    job: Job = None,
    step: Step = None,
    start: From = None,
    end: To = None,
    at: At = None,
    baseline: Annotated[str | None, Option(metavar="JOB", help="Compare with this earlier job.")] = None,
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
    with connect(data, server, config) as backend:
        verdict = backend.why(job or own_job(backend, cluster), query)
    (print_json if as_json else print_verdict)(verdict)
