"""Fit the names in an answer to those that the local Slurm accepts."""

from collections.abc import Collection
from pathlib import Path

from fabriclens.cli.common.output import note
from fabriclens.collectors.scheduler.commands import slurm_runner
from fabriclens.collectors.scheduler.nodes import SlurmNodes, in_slurms_spelling
from fabriclens.config import load_config
from fabriclens.formats.slurm.host_lists import is_listable
from fabriclens.model.errors import UnavailableError


def slurm_spellings(names: Collection[str], config: Path | None) -> tuple[dict[str, str], set[str]]:
    """Those of the names that are Slurm's nodes, with its spelling; and its other nodes."""
    try:
        known = set(SlurmNodes(slurm_runner(load_config(config).check.timeout_s)).states())
    except UnavailableError as error:
        note(f"Hosts that are not Slurm's nodes may be among these, as {error}.")
        return {name: name for name in names if is_listable(name)}, set()
    spelled = in_slurms_spelling(names, known)
    return spelled, known - set(spelled.values())
