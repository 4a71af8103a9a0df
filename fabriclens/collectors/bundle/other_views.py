"""What the agent's own reading leaves no bytes of, or reads only in part."""

import os
import re
import shutil
from contextlib import suppress
from functools import partial

from fabriclens import raw_output
from fabriclens.collectors.base import AbsentError, Collector, Outcome, Reading
from fabriclens.collectors.node.network.rdma_ports import rdma_root
from fabriclens.collectors.node.privileges import KERNEL_LOG
from fabriclens.collectors.node.self_test import TIMEOUT_S, try_all
from fabriclens.config import AgentConfig
from fabriclens.formats.rdma import sysfs
from fabriclens.formats.small_files import text_of
from fabriclens.subprocesses import run_program

# The agent asks the libraries and the kernel behind these. None of them changes anything.
_COMMANDS = (
    "nvidia-smi -q -x",
    "nvidia-smi topo -m",
    "nvidia-smi nvlink --status",
    "amd-smi static --json",
    "amd-smi metric --json",
    "amd-smi xgmi --json",
    "rdma -j link",
    "rdma -j statistic show",
    "rdma -j resource show qp",
    "squeue --version",
)
_MORE_FOLDERS = "/usr/sbin:/opt/rocm/bin"
MAX_KERNEL_LOG_READS = 200_000  # a line each; more than the largest ring holds
# By how the message begins, so that the kernel's own command line, which may name these drivers, is left out.
_OF_HARDWARE = re.compile(
    r"(?:\d+,\d+,\d+,[^;]*;|\[[^\]]*\] *)?(?:\[drm[^\]]*\] )?"
    r"(?:NVRM|nvidia|nvswitch|amdgpu|kfd|pcieport|pci |AER|DPC|\{\d+\}\[Hardware Error\]"
    r"|mlx[45]|bnxt|ionic|irdma|ice |efa |ena |infiniband|ib_|rdma)"
)


def save_other_views(config: AgentConfig, job_processes: list[str]) -> dict[str, Outcome]:
    """All that these read is passed on like a collector's."""

    def all_counters(_: float) -> Reading:
        sysfs.read_tree(rdma_root(config.sys))
        return Reading()

    def settings(_: float) -> Reading:
        for pid in job_processes:
            text_of(config.proc / pid / "environ")
        return Reading()

    views = {command: partial(_run, command.split()) for command in _COMMANDS}
    others = {"RDMA counters": all_counters, "jobs' settings": settings}
    reads = views | others | {"kernel log": partial(_kernel_log, config)}
    return try_all([Collector(name, 0, read) for name, read in reads.items()], TIMEOUT_S + 1)


def _run(command: list[str], _: float) -> Reading:
    program = shutil.which(command[0], path=f"{os.environ.get('PATH', os.defpath)}:{_MORE_FOLDERS}")
    if not program:
        raise AbsentError("It is not installed.")
    run_program([program, *command[1:]], TIMEOUT_S)
    return Reading()


def _kernel_log(config: AgentConfig, _: float) -> Reading:
    """From its oldest line. The agent reads only what comes after its start."""
    try:
        log, pieces = os.open(config.kernel_log, os.O_RDONLY | os.O_NONBLOCK), []
    except PermissionError:
        return Reading(limits=[KERNEL_LOG.remedy])
    try:
        with suppress(BlockingIOError):
            for _ in range(MAX_KERNEL_LOG_READS):
                # The ring was overwritten; the next read goes on from its oldest line.
                with suppress(BrokenPipeError):
                    if not (piece := os.read(log, 8192)):
                        break
                    pieces.append(piece)
    finally:
        os.close(log)
    lines = filter(_OF_HARDWARE.match, b"".join(pieces).decode(errors="replace").splitlines())
    asked = f"the GPU, PCIe and NIC lines of {config.kernel_log}"
    raw_output.keep("kernel", "kmsg", "".join(f"{line}\n" for line in lines), asked)
    return Reading()
