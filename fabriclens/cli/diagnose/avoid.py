from enum import StrEnum
from typing import Annotated

from typer import Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsOf, Window
from fabriclens.cli.common.output import note
from fabriclens.cli.common.source import Source
from fabriclens.model import units


class Level(StrEnum):
    critical = "critical"
    warning = "warning"
    unknown = "unknown"


@command()
def avoid(
    level: Annotated[
        Level, Option("--level", help="List the nodes with this status or a worse one.")
    ] = Level.warning,
    window: Window = None,
    at: AsOf = None,
    *,
    source: Source,
) -> None:
    """Print the nodes that fail `check`, for sbatch --exclude="$(fabriclens avoid)"."""
    from fabriclens.cli.common.slurm_names import slurm_spellings
    from fabriclens.formats.slurm.host_lists import fold_hosts
    from fabriclens.model.answers.nodes import BEST_TO_WORST

    answer = source.ask_about_nodes(None, window, at)
    avoided = BEST_TO_WORST[BEST_TO_WORST.index(level.value) :]
    statuses = {name: node.status for node in answer.nodes if node.status != "ok" for name in node.names}
    # sbatch refuses the whole list for one name that it does not know.
    spelled = slurm_spellings(statuses, source.config)[0] if statuses else {}
    print(fold_hosts(spelled[name] for name in spelled if statuses[name] in avoided))
    silent = fold_hosts(spelled[name] for name in spelled if statuses[name] == "unknown")
    if silent and level != Level.unknown:
        note(f"Not listed, though data is missing: {units.shortened(silent, 200)}. See --level unknown.")
