"""The GPUs of each pod, from the kubelet's reply to PodResourcesLister.List."""

import re
from collections.abc import Iterator

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from fabriclens.formats.kubernetes.pods import GPU_RESOURCE

# By the driver of a claim, or "" for a device plugin: a device's id, and its GPU's name or device file.
# NVIDIA's MIG-UUID and AMD's amdgpu_xcp_N, which are slices, do not say of which GPU.
_DEVICES = (
    ("", r"(GPU-[0-9a-f-]{36})(?:::\d+)?", "{}"),  # NVIDIA's plugin
    ("", r"nvidia(\d{1,3})(?:/.*)?", "nvidia{}"),  # GKE's
    ("", r"([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})\.\d", "{}"),  # AMD's
    ("gpu.nvidia.com", r"gpu-(\d{1,3})(?:-mig-.*)?", "nvidia{}"),
    ("gpu.amd.com", r"gpu-\d+-(\d+)", "renderD{}"),
)


def _under(message: bytes, *numbers: int) -> Iterator[bytes]:
    """The fields at this path of field numbers."""
    for field in UnknownFieldSet(Empty.FromString(message)):
        if field.field_number == numbers[0] and isinstance(field.data, bytes):
            yield from _under(field.data, *numbers[1:]) if numbers[1:] else [field.data]


def _text(message: bytes, number: int) -> str:
    return next(_under(message, number), b"").decode(errors="replace")


def gpus_of_pods(reply: bytes) -> dict[tuple[str, str], list[str]]:
    """By namespace and name. Each is a UUID, a PCI address, or a device file such as nvidia3."""
    found = {}
    for pod in _under(reply, 1):
        names = [
            ("", name.decode(errors="replace"))
            for devices in _under(pod, 3, 2)
            if GPU_RESOURCE.fullmatch(_text(devices, 1))
            for name in _under(devices, 2)
        ]
        names += [(_text(claimed, 2), _text(claimed, 4)) for claimed in _under(pod, 3, 5, 4)]
        gpus = {
            form.format(gpu[1])
            for driver, name in names
            for own_driver, pattern, form in _DEVICES
            if driver == own_driver and (gpu := re.fullmatch(pattern, name))
        }
        found[_text(pod, 2), _text(pod, 1)] = sorted(gpus)
    return found
