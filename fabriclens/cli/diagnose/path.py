from fabriclens.cli.common.options import AsJson, At, Cluster, ConfigFile, Data, From, Job, Server, Step, To
from fabriclens.model import units


def path(
    job: Job = None,
    step: Step = None,
    start: From = None,
    end: To = None,
    at: At = None,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the links that a job uses, and how each is known."""
    from fabriclens.cli.common.output import note, print_json, print_table
    from fabriclens.cli.common.queries import caller, connect, make_query, own_job
    from fabriclens.model.queries import RunQuery

    query = make_query(RunQuery, step=step, start=start, end=end, at=at, cluster=cluster, user=caller())
    with connect(data, server, config) as backend:
        answer = backend.path(job or own_job(backend, cluster), query)
    if as_json:
        print_json(answer)
        return
    print_table(
        ("STEP", "FROM", "TO", "KNOWN AS", "EXPECTED SHARE"),
        (
            (
                link.step,
                f"{link.device} {link.port}",
                f"{link.peer_device} {link.peer_port}",
                link.basis,
                units.percent(link.share),
            )
            for link in answer.links
        ),
    )
    for spot in answer.blind_spots:
        note(spot)
