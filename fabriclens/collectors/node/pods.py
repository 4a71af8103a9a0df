"""Which of this node's containers work for which job, and the GPUs that the kubelet gave their pods.

Only the server knows a container's step, which depends on the job's other pods. So the agent asks it, and
needs no access to Kubernetes' API.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.gpu.pci import pci_name
from fabriclens.model.answers.containers import Container
from fabriclens.model.errors import FabriclensError, UnavailableError
from fabriclens.model.records import Record

TIMEOUT_S = 10
MAX_REPLY_BYTES = 16 << 20

AskServer = Callable[[], list[Container]]


class Pods:
    def __init__(self, config: AgentConfig, processes: JobProcesses, ask: AskServer) -> None:
        self._config, self._processes, self._ask = config, processes, ask

    def read(self, now: float) -> Reading:
        self._processes.scan()
        if not self._processes.sees_pods:
            raise AbsentError("This machine runs no pods.")
        limits = []
        try:
            self._processes.containers = {container.container: container for container in self._ask()}
        except FabriclensError as error:
            limits.append(f"Pods that start now are not matched to their jobs: {error}.")
        working = [container for container in self._processes.containers.values() if container.ranks != 0]
        try:
            gpus = _gpus_of_pods(self._config.pod_resources) if working else {}
        except UnavailableError as error:
            return Reading(limits=[*limits, str(error)])
        placements: list[Record] = [
            {"job": container.job, "step": container.step, "host": self._config.name, "gpu": gpu}
            for container in working
            for device in gpus.get((container.namespace, container.pod), ())
            if (gpu := self._gpu_of(device))
        ]
        # Without the server, a pod of a known name may be a new one, of another step.
        if limits:
            return Reading(limits=limits)
        return Reading({"placements": placements}, frozenset({"placements"}))

    def _gpu_of(self, device: str) -> str | None:
        """A device file's number is not always the GPU's index, so the driver is asked for its address."""
        if device.startswith("renderD"):
            return pci_name((self._config.sys / "class/drm" / device / "device").resolve().name)
        if not device.startswith("nvidia"):
            return pci_name(device) or device
        minor = device.removeprefix("nvidia")
        for file in self._config.proc.glob("driver/nvidia/gpus/*/information"):
            with suppress(OSError):
                if re.search(rf"^Device Minor:\s+{minor}$", file.read_text(errors="replace"), re.MULTILINE):
                    return pci_name(file.parent.name)
        return minor


def _gpus_of_pods(socket: Path) -> dict[tuple[str, str], list[str]]:
    # Only here: most nodes run no pods, and these take a fifth of the agent's memory.
    import grpc

    from fabriclens.formats.kubernetes.pod_resources import gpus_of_pods

    options = (("grpc.max_receive_message_length", MAX_REPLY_BYTES), ("grpc.default_authority", "localhost"))
    try:
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            return gpus_of_pods(channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=TIMEOUT_S))
    except grpc.RpcError as error:
        raise UnavailableError(
            f"The kubelet gives no answer on {socket} ({error.code().name}), so only GPUs with a process are "
            "matched to pods. It needs root; agent.pod_resources sets the path."
        ) from None
