from typing import TYPE_CHECKING, Annotated

from typer import Option

from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, From, Server, To
from fabriclens.model import units

if TYPE_CHECKING:
    from fabriclens.model.answers.reports import Episode


def impact(
    job: Annotated[str | None, Option(help="Only episodes that hit this job, or that it caused.")] = None,
    device: Annotated[str | None, Option(help="Only episodes at this host or switch.")] = None,
    port: Annotated[str | None, Option(help="Only episodes at a port of this name.")] = None,
    start: From = None,
    end: To = None,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Say which job was hit by which episode, when, and who caused it."""
    from fabriclens.cli.common.output import note, print_json
    from fabriclens.cli.common.queries import connect, make_query
    from fabriclens.model.queries import ImpactQuery

    query = make_query(ImpactQuery, job=job, device=device, port=port, start=start, end=end, cluster=cluster)
    with connect(data, server, config) as backend:
        answer = backend.impact(query)
    if as_json:
        print_json(answer)
        return
    if answer.episodes:
        print_episodes(answer.episodes)
    elif answer.window:
        print(
            f"No episode was found in the {units.duration(answer.window.seconds)} up to "
            f"{answer.window.end:%Y-%m-%d %H:%M:%S} UTC."
        )
    for spot in answer.blind_spots:
        note(spot)


def print_episodes(episodes: "list[Episode]") -> None:
    from fabriclens.cli.common.output import print_table, when

    print_table(
        ("START (UTC)", "LASTED", "CAUSE", "WHERE", "CAUSED BY", "VICTIMS (TIME LOST)"),
        (
            (
                when(episode.start),
                units.duration((episode.end - episode.start).total_seconds()),
                episode.cause,
                episode.location,
                units.listing(episode.aggressors),
                units.listing(
                    [
                        f"{v.job} ({'?' if v.lost_s is None else units.duration(v.lost_s)})"
                        for v in episode.victims
                    ],
                    6,
                ),
            )
            for episode in episodes
        ),
    )
