from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, From, Limit, Server, To
from fabriclens.model import units


def offenders(
    start: From = None,
    end: To = None,
    limit: Limit = 20,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Rank links, GPUs and hosts by the GPU-hours that they cost."""
    from fabriclens.cli.common.output import note, print_json, print_table
    from fabriclens.cli.common.queries import connect, make_query
    from fabriclens.model.queries import OffendersQuery

    query = make_query(OffendersQuery, start=start, end=end, limit=limit, cluster=cluster)
    with connect(data, server, config) as backend:
        answer = backend.offenders(query)
    if as_json:
        print_json(answer)
        return
    print_table(
        ("GPU-HOURS", "JOB TIME", "KIND", "WHERE", "CAUSES", "EPISODES", "JOBS HIT"),
        (
            (
                units.number(o.gpu_hours),
                units.duration(o.lost_s),
                o.kind,
                o.location,
                ", ".join(o.causes),
                o.episodes,
                units.listing(o.jobs),
            )
            for o in answer.offenders
        ),
    )
    for spot in answer.blind_spots:
        note(spot)
