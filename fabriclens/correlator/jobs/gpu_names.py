"""One name for each GPU. Slurm counts them, the driver's log gives a PCI address, and DCGM a UUID."""

from collections import defaultdict
from collections.abc import Iterable

from fabriclens.model.grouping import grouped
from fabriclens.store.queries.facts import Fact


class GpuNames:
    def __init__(self, gpus: Iterable[Fact]) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._indexes: dict[tuple[str, str], int] = {}
        by_index: dict[tuple[str, str], set[str]] = defaultdict(set)
        # The fullest description comes last, and names the GPU for the others.
        known = sorted(gpus, key=lambda gpu: (bool(gpu["pci"]), bool(gpu["uuid"]), gpu["start"]))
        for gpu in known:
            self._names |= {(gpu["host"], alias): gpu["gpu"] for alias in (gpu["uuid"], gpu["pci"]) if alias}
        self._domains = grouped((gpu["host"], gpu.get("nvlink_domain")) for gpu in known)
        for gpu in (gpu for gpu in known if gpu["pci"] or gpu["uuid"]):
            if gpu["index"] is not None:
                self._indexes[gpu["host"], gpu["gpu"]] = gpu["index"]
            # Slurm's index is NVML's or the device file's, depending on the site; so both must agree.
            for number in {gpu["index"], gpu["minor"]} - {None}:
                by_index[gpu["host"], str(number)].add(self.of(gpu["host"], gpu["uuid"] or gpu["pci"]))
        self._names |= {index: next(iter(names)) for index, names in by_index.items() if len(names) == 1}

    def of(self, host: str, name: str) -> str:
        return self._names.get((host, name), name)

    def share_nvlink_domain(self, hosts: Iterable[str]) -> bool:
        """Not every source of a GPU tells its domain."""
        domains = {frozenset(filter(None, self._domains.get(host, ()))) for host in hosts}
        return [len(own) for own in domains] == [1]

    def as_listed(self, host: str, name: str) -> list[str]:
        """A line of evidence, as people know a GPU by its index."""
        index = self._indexes.get((host, name))
        return [] if index is None or name.isdigit() else [f"its host lists it as GPU {index}"]

    def renamed(self, placements: Iterable[Fact]) -> list[Fact]:
        return [
            fact | {"gpu": self.of(fact["host"], fact["gpu"])} if fact["gpu"] else fact for fact in placements
        ]
