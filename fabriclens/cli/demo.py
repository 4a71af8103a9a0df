import json
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fabriclens.cli.options import AsJson
from fabriclens.model.errors import BadInputError


def demo(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the demo's data in this new folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show verdicts for a real recording and for a simulated 512-GPU cluster."""
    from fabriclens.cli.impact import print_episodes
    from fabriclens.cli.verdict_text import print_verdict
    from fabriclens.demo.tour import tour
    from fabriclens.model.verdict import Verdict
    from fabriclens.service.lens import Lens

    if data and data.is_dir() and any(data.iterdir()):
        raise BadInputError(f"{data} is not empty; the demo's data needs a folder of its own")
    with (
        tempfile.TemporaryDirectory(prefix="fabriclens-") as scratch,
        closing(Lens.open(data or Path(scratch), create=True)) as lens,
    ):
        if as_json:
            stops = [
                {"caption": c, "command": command, "answer": a.model_dump(mode="json")}
                for c, command, a in tour(lens)
            ]
            print(json.dumps(stops, indent=2))
            return
        for caption, command, answer in tour(lens):
            typer.secho(f"# {caption}\n$ fabriclens {command}", fg="cyan")
            if isinstance(answer, Verdict):
                print_verdict(answer)
            else:
                print_episodes(answer.episodes)
            print(flush=True)
    hint = f"--data {data}" if data else "--data DIR, after `fabriclens demo --data DIR`"
    print(f"To ask more, run `fabriclens jobs`, `why`, `path` or `offenders` with {hint}.")
