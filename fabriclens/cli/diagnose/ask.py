import os
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson
from fabriclens.cli.common.output import note, print_json, when
from fabriclens.cli.common.source import Source, caller, local_zone


@command()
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
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Ask in plain English why a job is slow, or which jobs were hit."""
    from fabriclens.cli.common.verdict_text import print_verdict
    from fabriclens.cli.diagnose.impact import print_episodes
    from fabriclens.model.answers.reports import AskQuery
    from fabriclens.model.units import printable

    text, job = " ".join(words or ()), os.environ.get("SLURM_JOB_ID")
    query = source.query(AskQuery, q=text, user=caller(), job=job, timezone=timezone or local_zone())
    with source.connect() as backend:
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
            held = f"{when(impact.window.start)} to {when(impact.window.end)} UTC"
            print(f"No such job was found in the samples, which run from {held}.")
        else:
            print("Cannot tell.")
        note(*impact.blind_spots)
