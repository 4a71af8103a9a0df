"""This node's GPUs, the ranks on them, and the faults that show between two polls."""

import os
from collections.abc import Iterator
from pathlib import Path

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.gpu.nvml import Gpu, read_gpus
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.small_files import names_in
from fabriclens.model.records import Record, Records

# /sys/devices/pciDOMAIN:BUS is a root complex; what is shared below it is a PCIe switch.
_ROOT_DEPTH = 2


class Gpus:
    def __init__(self, config: AgentConfig, processes: JobProcesses) -> None:
        self._config, self._processes = config, processes
        self._before: dict[str, Gpu] = {}
        self._cards: object = None
        self._nearest: dict[str, list[str]] = {}

    def _nics_by_gpu(self, gpus: tuple[str, ...]) -> dict[str, list[str]]:
        """Worked out anew only when a card has come or gone."""
        sys = self._config.sys
        if (cards := (gpus, sorted(names_in(sys / "class/infiniband")))) != self._cards:
            self._cards, self._nearest = cards, {pci: nearest_nics(sys, pci) for pci in gpus}
        return self._nearest

    def read(self, now: float) -> Reading:
        if (answer := read_gpus()) is None:
            raise AbsentError("This machine has no NVIDIA driver. To read dcgm-exporter, set agent.dcgm_url.")
        gpus, problems = answer
        host, processes = self._config.name, self._processes.by_pid()
        records: Records = {"gpus": [], "placements": [], "gpu_samples": [], "events": []}
        nearest = self._nics_by_gpu(tuple(gpu.pci for gpu in gpus))
        for gpu in gpus:
            own: Record = {"host": host, "gpu": gpu.pci}
            errors = _new_ecc_errors(gpu, self._before.get(gpu.pci))
            records["gpus"].append(own | gpu.identity | {"nic": ",".join(nearest[gpu.pci]) or None})
            records["gpu_samples"].append({"ts": now, **own, **gpu.sample, "ecc_errors": errors})
            records["placements"] += [processes[pid].place | own for pid in gpu.pids if pid in processes]
        now_there = {gpu.pci: gpu for gpu in gpus}
        records["events"] = [
            {"ts": now, "device": host, "kind": "gpu_fault", "component": pci, "code": code, "text": text}
            for pci, before in self._before.items()
            for code, text in _faults(before, now_there.get(pci), answering=not problems)
        ]
        self._before = now_there
        # A GPU that gives no answer has not left its job.
        return Reading(records, frozenset() if problems else frozenset({"gpus", "placements"}), problems)


def _new_ecc_errors(gpu: Gpu, before: Gpu | None) -> int | None:
    if not before or before.ecc_total is None or gpu.ecc_total is None or gpu.ecc_total < before.ecc_total:
        return None
    return gpu.ecc_total - before.ecc_total


def _faults(before: Gpu, gpu: Gpu | None, *, answering: bool) -> Iterator[tuple[str, str]]:
    if not gpu:
        if not answering:
            yield "lost", "the GPU stopped answering"
        return
    if errors := _new_ecc_errors(gpu, before):
        yield "ecc", f"{errors} uncorrectable memory errors"
    links, had = gpu.sample["nvlinks_up"], before.sample["nvlinks_up"]
    if links is not None and had is not None and links < had:
        yield "nvlink", f"{links} NVLinks are up, of {had}"


def nearest_nics(sys: Path, pci: str) -> list[str]:
    """The RDMA devices that share most of the GPU's way through the PCIe tree."""
    own = (sys / "bus/pci/devices" / f"{pci}.0").resolve()
    depths = {}
    for link in sys.glob("class/infiniband/*/device"):
        shared = Path(os.path.commonpath([own, link.resolve()]))
        depths[link.parent.name] = len(shared.parts) - len(sys.resolve().parts)
    deepest = max(depths.values(), default=0)
    return sorted(nic for nic, depth in depths.items() if depth == deepest >= _ROOT_DEPTH)
