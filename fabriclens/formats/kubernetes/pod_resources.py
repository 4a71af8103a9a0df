"""The GPUs of each pod, from the kubelet's reply to PodResourcesLister.List."""

import re
from collections.abc import Iterator

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from fabriclens.formats.kubernetes.pods import GPU_RESOURCE

# A UUID; or the device file's number, as GKE and dynamic allocation name it. A slice names no GPU.
_GPU = re.compile(r"(GPU-[0-9a-f-]{36})(?:::\d+)?|(?:nvidia|gpu-)(\d{1,3})(?:/.*)?")


def _under(message: bytes, *numbers: int) -> Iterator[bytes]:
    """The fields at this path of field numbers."""
    for field in UnknownFieldSet(Empty.FromString(message)):
        if field.field_number == numbers[0] and isinstance(field.data, bytes):
            yield from _under(field.data, *numbers[1:]) if numbers[1:] else [field.data]


def _text(message: bytes, number: int) -> str:
    return next(_under(message, number), b"").decode(errors="replace")


def gpus_of_pods(reply: bytes) -> dict[tuple[str, str], list[str]]:
    """By namespace and name."""
    found = {}
    for pod in _under(reply, 1):
        names = [
            name.decode(errors="replace")
            for devices in _under(pod, 3, 2)
            if GPU_RESOURCE.fullmatch(_text(devices, 1))
            for name in _under(devices, 2)
        ]
        names += [
            _text(claimed, 4) for claimed in _under(pod, 3, 5, 4) if _text(claimed, 2) == "gpu.nvidia.com"
        ]
        gpus = {gpu[1] or gpu[2] for name in names if (gpu := _GPU.fullmatch(name))}
        found[_text(pod, 2), _text(pod, 1)] = sorted(gpus)
    return found
