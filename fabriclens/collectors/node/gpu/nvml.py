"""One reading of every GPU through NVML. An open handle blocks a GPU's reset, so none is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

from fabriclens.formats.gpu.pci import pci_name, pcie_gbps

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


@dataclass(frozen=True)
class Gpu:
    pci: str
    identity: dict[str, Any]
    """Columns of `gpus`."""
    sample: dict[str, Any]
    """Columns of `gpu_samples`."""
    ecc_total: int | None
    pids: list[int]


def read_gpus() -> tuple[list[Gpu], list[str]] | None:
    """The GPUs, and what went wrong with any that gave no answer. None without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in _NO_DRIVER:
            return None
        raise
    try:
        gpus, problems = [], []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpus.append(_read_gpu(index, pynvml.nvmlDeviceGetHandleByIndex(index)))
            except pynvml.NVMLError as error:
                problems.append(f"GPU {index} gives no answer: {error}.")
        return gpus, problems
    finally:
        pynvml.nvmlShutdown()


def _read_gpu(index: int, handle: object) -> Gpu:
    def ask(function: Callable[..., Any], *arguments: object) -> Any:
        """None where this model, driver or MIG mode does not say."""
        try:
            return function(handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                raise
            return None

    address = str(pynvml.nvmlDeviceGetPciInfo(handle).busId)
    pci = pci_name(address) or address
    used, milliwatts = ask(pynvml.nvmlDeviceGetUtilizationRates), ask(pynvml.nvmlDeviceGetPowerUsage)
    reasons = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
    if reasons is None:
        reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
    generation = ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    links = [ask(pynvml.nvmlDeviceGetNvLinkState, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)]
    return Gpu(
        pci,
        identity={
            "pci": pci,
            "index": index,
            "minor": ask(pynvml.nvmlDeviceGetMinorNumber),
            "uuid": ask(pynvml.nvmlDeviceGetUUID),
            "model": ask(pynvml.nvmlDeviceGetName),
        },
        sample={
            "utilization": None if used is None else min(1, used.gpu / 100),
            "sm_clock_mhz": ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            "temperature_c": ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            "power_w": None if milliwatts is None else milliwatts / 1000,
            "clock_reasons": reasons,
            "pcie_gbps": pcie_gbps(generation, ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth)),
            "nvlinks_up": sum(map(bool, links)) if any(link is not None for link in links) else None,
        },
        ecc_total=ask(pynvml.nvmlDeviceGetTotalEccErrors, *uncorrected),
        pids=[process.pid for process in ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or ()],
    )
