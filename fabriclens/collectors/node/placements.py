"""The ranks that run on this node, and the settings of each step."""

import re
from collections import defaultdict

from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.processes import JobProcess, JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.model.records import HELPER_STEPS, Record

# Only what tunes communication or threads: an environment also holds secrets.
_SETTING = re.compile(
    r"(NCCL|RCCL|TORCH_NCCL|GLOO|UCX|FI|OMP)_\w+|CUDA_DEVICE_MAX_CONNECTIONS|(CUDA|PYTORCH)_VERSION"
)
_SECRET_OR_PER_RUN = re.compile(r"TOKEN|SECRET|PASS|KEY|CRED|_FILE|_DIR|_ID$")


class Placements:
    def __init__(self, config: AgentConfig, processes: JobProcesses) -> None:
        self._host, self._processes = config.name, processes

    def read(self, now: float) -> Reading:
        steps = defaultdict(list)
        for process in self._processes.scan():
            if process.step != "extern":
                steps[process.job, process.step].append(process)
        placements: list[Record] = []
        settings: list[Record] = []
        for (job, step), processes in steps.items():
            ranks = _ranks(processes, step)
            placements += [
                {"job": job, "step": step, "host": self._host, "rank": rank} for rank in ranks or [None]
            ]
            if 0 in ranks:
                settings += [
                    {"job": job, "step": step, "name": name, "value": value}
                    for name, value in ranks[0].environment.items()
                    if _SETTING.fullmatch(name) and not _SECRET_OR_PER_RUN.search(name)
                ]
        return Reading(
            {"placements": placements, "settings": settings}, complete=frozenset({"placements", "settings"})
        )


def _ranks(processes: list[JobProcess], step: str) -> dict[int, JobProcess]:
    """Under torchrun or mpirun, Slurm numbers only the launchers."""
    for variable in ("RANK", "OMPI_COMM_WORLD_RANK", *(() if step in HELPER_STEPS else ("SLURM_PROCID",))):
        ranks = {
            int(number): process
            for process in sorted(processes, key=lambda process: -process.started)
            if re.fullmatch(r"[0-9]{1,9}", number := process.environment.get(variable, ""))
        }
        if ranks:
            return ranks
    return {}
