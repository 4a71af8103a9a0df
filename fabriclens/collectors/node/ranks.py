"""Which rank each of a step's processes works as.

Launchers are nested, as in srun, a container's hook and torchrun, and each passes on the variables of those
around it. The innermost numbers the ranks. What was started with an outer numbering is no rank.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

_SLURM = "SLURM_PROCID"
# The variables of a rank and of the number of ranks. Of several that one launcher sets, the first counts.
_NUMBERINGS = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    _SLURM: "SLURM_NTASKS",
}
# torchrun's and DeepSpeed's. They tell a worker from its launcher where both have the same number.
_MARKS = ("TORCHELASTIC_RUN_ID", "CROSS_RANK")
_VARIABLES = (*_NUMBERINGS, *_NUMBERINGS.values(), *_MARKS)
# As a program, or as Python's script or module. Known by name, they hold no rank while they are still alone.
_LAUNCHER = re.compile(
    r"(?:[^\0]*python[\d.]*\0(?:-\w+\0)*)?(?:[^\0]*/)?"
    r"(?:torchrun|ft_launcher|torch\.distributed\.(?:run|launch)|deepspeed(?:\.launcher\.\w+)?|horovodrun"
    r"|accelerate(?:\0launch|-launch|\.commands\.launch)"
    r"|(?:mpirun|mpiexec)(?:\.\w+)?|orterun|prterun)\0"
)

_Values = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Numbered:
    rank: int | None = None
    world_size: int | None = None
    is_launcher: bool = False
    """Or a wrapper or helper that has a launcher's environment."""


@dataclass(frozen=True)
class Started:
    parent: int
    environment: Mapping[str, str]
    is_named_launcher: bool


def is_launcher(command_line: str) -> bool:
    """Its words end in NUL, as in /proc."""
    return bool(_LAUNCHER.match(command_line))


def number_processes(processes: Mapping[int, Started], *, are_tasks: bool) -> dict[int, Numbered]:
    """By pid. Slurm numbers a batch script too, so its number counts only if these `are_tasks`."""
    own = {pid: _values(process.environment, are_tasks) for pid, process in processes.items()}
    lineages = {pid: _lineage([own[it] for it in _ancestry(pid, processes)][::-1]) for pid in processes}
    launchers: set[_Values] = set()
    for pid, lineage in lineages.items():
        rank = lineage[-1][1].rank
        if processes[pid].is_named_launcher:
            launchers.update(values for values, _ in lineage)
        elif rank is not None:
            launchers.update(values for values, outer in lineage if outer.rank not in (rank, None))
    return {
        pid: Numbered(is_launcher=True) if lineage[-1][0] in launchers else lineage[-1][1]
        for pid, lineage in lineages.items()
    }


def _values(environment: Mapping[str, str], are_tasks: bool) -> _Values:
    names = (name for name in _VARIABLES if environment.get(name) and (are_tasks or name != _SLURM))
    return frozenset((name, environment[name]) for name in names)


def _ancestry(pid: int, processes: Mapping[int, Started]) -> Iterator[int]:
    """From itself outwards."""
    seen = set()
    # A pid that is used again during a scan can make a circle.
    while pid in processes and pid not in seen:
        seen.add(pid)
        yield pid
        pid = processes[pid].parent


def _lineage(ancestry: Sequence[_Values]) -> list[tuple[_Values, Numbered]]:
    """Each numbering on the way to a process, from Slurm's task inwards."""
    task = frozenset(item for item in ancestry[0] if item[0] in (_SLURM, _NUMBERINGS[_SLURM]))
    lineage = [(task, _numbered(task, frozenset()))]
    for outer, inner in (pair for pair in pairwise((task, *ancestry)) if pair[0] != pair[1]):
        numbered = _numbered(inner, outer)
        # A rank's helper may have an empty environment, or be a world of its own.
        is_apart = numbered.world_size == 1 and lineage[-1][1].rank not in (None, numbered.rank)
        if numbered.rank is not None and not is_apart:
            lineage.append((inner, numbered))
    return lineage


def _numbered(values: _Values, outer: _Values) -> Numbered:
    known, changed = dict(values), dict(values - outer)
    names = [name for name in _NUMBERINGS if _number(known.get(name)) is not None]
    if not names:
        return Numbered()
    name = next((name for name in names if name in changed), names[0])
    return Numbered(_number(known[name]), _number(known.get(_NUMBERINGS[name])))


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,7}", text) else None
