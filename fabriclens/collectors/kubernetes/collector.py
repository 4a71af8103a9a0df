"""Jobs, steps and their layouts from the pods; and the machines under Slurm's nodes, where those are pods."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fabriclens.collectors.base import Reading
from fabriclens.collectors.kubernetes.api import connect
from fabriclens.collectors.kubernetes.jobs import Jobs
from fabriclens.collectors.kubernetes.watch import PodWatch
from fabriclens.config.kubernetes import KubernetesConfig
from fabriclens.formats.kubernetes.pods import Pod
from fabriclens.model.names import short_name
from fabriclens.model.records import Record

# Slurm and the kubelet may disagree by this much on when something began.
CLOCK_SKEW_S = 5


class Kubernetes:
    def __init__(self, config: KubernetesConfig, timeout_s: float, state: Path | None = None) -> None:
        api = connect(config)
        self._short_names, self._jobs = config.short_names, Jobs(config.restart_wait_s, state)
        self._watches = [PodWatch(api, name, config, timeout_s) for name in set(config.namespaces) or [None]]
        self._machines: dict[str, dict[float, str]] = {}

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def _named(self, pod: Pod) -> Pod:
        return replace(pod, node=short_name(pod.node)) if self._short_names else pod

    def _check(self) -> None:
        for watch in self._watches:
            watch.check()

    def read(self, now: float) -> Reading:
        self._check()
        taken = [watch.take() for watch in self._watches]
        present = [self._named(pod) for pods, _ in taken for pod in pods]
        departed = [(self._named(pod), time) for _, pods in taken for pod, time in pods]
        records = self._jobs.records(present, departed, now)
        records["containers"] += [row for pod in present if (row := _slurm_container(pod))]
        return Reading(records, frozenset(records))

    def machines(self) -> Callable[[str, float], str]:
        """From a Slurm node's name and a job's start to the machine that it ran on."""
        if not self._machines:
            self._check()
        for pod in (self._named(pod) for watch in self._watches for pod in watch.pods()):
            if pod.slurm_node and pod.node:
                self._machines.setdefault(pod.slurm_node, {})[pod.created] = pod.node

        def machine(name: str, start: float) -> str:
            moves = self._machines.get(name, {})
            return moves.get(max((time for time in moves if time <= start + CLOCK_SKEW_S), default=-1), name)

        return machine


def _slurm_container(pod: Pod) -> Record | None:
    if not pod.slurm_node or not pod.lives:
        return None
    life = pod.lives[-1]
    where: Record = {"host": pod.node, "namespace": pod.namespace, "pod": pod.name, "name": pod.main}
    span: Record = {"start": life.start, "end": life.end}
    return where | span | {"container": life.container, "slurm_node": pod.slurm_node}
