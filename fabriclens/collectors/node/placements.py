"""The ranks that run on this node, and the settings of each step."""

from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.privileges import PROCESSES
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.job_environment import is_setting
from fabriclens.model.records import Records


class Placements:
    def __init__(self, config: AgentConfig, processes: JobProcesses) -> None:
        self._host, self._processes = config.name, processes

    def read(self, now: float) -> Reading:
        processes = [p for p in self._processes.scan() if p.step != "extern" and not p.launches]
        ranked = {(process.job, process.step) for process in processes if process.rank is not None}
        # A rank's oldest process stands for it.
        oldest = {
            (process.job, process.step, process.rank): process
            for process in sorted(processes, key=lambda process: -process.started)
            if process.rank is not None or (process.job, process.step) not in ranked
        }
        records: Records = {
            "placements": [process.place | {"host": self._host} for process in oldest.values()],
            "settings": [
                {"job": process.job, "step": process.step, "name": name, "value": value}
                for process in oldest.values()
                if process.rank == 0
                for name, value in (process.environment or {}).items()
                if is_setting(name)
            ],
        }
        hidden = any(process.environment is None for process in processes)
        return Reading(records, frozenset(records), [PROCESSES.remedy] * hidden)
