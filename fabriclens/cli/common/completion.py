"""Shell completion of job ids."""

from contextlib import closing, suppress
from pathlib import Path

import typer

from fabriclens.model.errors import FabriclensError

TIMEOUT_S = 2


def complete_job(ctx: typer.Context, incomplete: str) -> list[str]:
    """Silent if no server answers. A data folder would take too long to open."""
    from fabriclens.cli.common.source import open_client
    from fabriclens.model.questions.queries import JobsQuery

    if ctx.params.get("data"):
        return []
    config = Path(text) if (text := ctx.params.get("config")) else None
    with (
        suppress(FabriclensError),
        closing(open_client(ctx.params.get("server"), config, TIMEOUT_S)) as client,
    ):
        ids = dict.fromkeys(run.job for run in client.jobs(JobsQuery(limit=500)).jobs)
        # The shell would split or expand any other id.
        return [job for job in ids if job.startswith(incomplete) and job.translate(_PLAIN).isalnum()]
    return []


_PLAIN = str.maketrans("", "", "_-+./")
