import os
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, Server


def ask(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="QUESTION",
            help='Such as "which jobs were hit by congestion last night".',
            show_default=False,
        ),
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Of times in the question. Default: this machine's.")
    ] = None,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Ask in plain English why a job is slow, or which jobs were hit."""
    from fabriclens.cli.common.output import note, print_json
    from fabriclens.cli.common.queries import caller, connect, local_zone, make_query
    from fabriclens.cli.common.verdict_text import print_verdict
    from fabriclens.cli.diagnose.impact import print_episodes
    from fabriclens.model.queries import AskQuery
    from fabriclens.model.units import printable

    query = make_query(
        AskQuery,
        q=" ".join(words or ()),
        user=caller(),
        job=os.environ.get("SLURM_JOB_ID"),
        timezone=timezone or local_zone(),
        cluster=cluster,
    )
    with connect(data, server, config) as backend:
        answer = backend.ask(query)
    if as_json:
        print_json(answer)
        return
    print(f"Read as: {printable(answer.reading)}\n")
    if answer.verdict:
        print_verdict(answer.verdict)
    if impact := answer.impact:
        if impact.episodes:
            print_episodes(impact.episodes)
        elif impact.window:
            held = f"{impact.window.start:%Y-%m-%d %H:%M:%S} to {impact.window.end:%Y-%m-%d %H:%M:%S} UTC"
            print(f"No such job was found in the samples, which run from {held}.")
        else:
            print("Cannot tell.")
        for spot in impact.blind_spots:
            note(spot)
