"""Settings with which a job writes nothing that the agent can read, each with the line that mends it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fabriclens.collectors.node.logs.discovery import DUMP_PREFIXES, dump_name, ways_to
from fabriclens.collectors.node.processes import JobProcess
from fabriclens.formats.small_files import text_of

_INTERVAL = "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS"
# The names that came with PyTorch 2.8, and those that every version knows.
_OLDER_NAMES = {
    "TORCH_FR_DUMP_TEMP_FILE": "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
    "TORCH_FR_BUFFER_SIZE": "TORCH_NCCL_TRACE_BUFFER_SIZE",
}
_NEW_NAMES_FROM = (2, 8)
_RECORDER_SWITCHES = ("TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_TORCH_LIBRARY = re.compile(r" (/.*/torch)/lib/libtorch_cpu\.so$", re.MULTILINE)
_SET_PREFIX = "TORCH_NCCL_DEBUG_INFO_TEMP_FILE=FOLDER/trace_"


def _is_on(value: str) -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]*|y|yes|t|true", value.lower()))


class JobSettings:
    """Of one rank of each step. Its follower looks at the files, as they may be on a dead mount."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._torch_folders: dict[int, str] = {}

    def paths(self, process: JobProcess) -> dict[str, str]:
        """What the follower is to look at, by its role."""
        wanted: dict[str, str] = {}
        if name := dump_name(self._proc, process):
            ways = ways_to(self._proc, process, name.rpartition("/")[0] + "/")
            wanted |= dict(zip(("job's folder", "our folder"), ways, strict=False))
            wanted["job's root"] = ways_to(self._proc, process, "/")[0]
        if _new_names(process) and (torch := self._torch_folder(process)):
            wanted["version"] = ways_to(self._proc, process, f"{torch}/version.py")[0]
        return wanted

    def _torch_folder(self, process: JobProcess) -> str | None:
        if process.pid not in self._torch_folders and (
            found := _TORCH_LIBRARY.search(text_of(self._proc / str(process.pid) / "maps"))
        ):
            self._torch_folders[process.pid] = found[1]
        return self._torch_folders.get(process.pid)

    def mistakes(self, process: JobProcess, seen: dict[str, dict[str, Any] | None]) -> Iterator[str]:
        """`seen` is the follower's answer to `paths`."""
        yield from _of_inspector(process)
        yield from _of_names(process, (seen.get("version") or {}).get("text", ""))
        if not (name := dump_name(self._proc, process)):
            if any(_is_on(process.variable(switch)) for switch in _RECORDER_SWITCHES):
                yield (
                    "its flight recorder dumps to PyTorch's default place, which jobs share and the agent "
                    f"does not read; set {_SET_PREFIX}, with a folder of the job's own"
                )
            return
        if not seen.get("job's root"):
            # It has ended, or may not be looked into.
            return
        folder, inside = str(Path(name).parent), seen.get("job's folder")
        variable = next(filter(process.variable, DUMP_PREFIXES))
        if not inside or not inside["writable"]:
            yield (
                f"its flight recorder cannot write to {folder!r}; make that folder, or set "
                f"{variable}=FOLDER/trace_ with one that the job may write to"
            )
        elif "our folder" in seen and (seen["our folder"] or {}).get("id") != inside["id"]:
            yield (
                f"its flight recorder dumps to {folder!r}, which the agent cannot see once the rank has "
                f"ended; set {variable}=FOLDER/trace_ with a folder that has the same path on the host"
            )


def _of_inspector(process: JobProcess) -> Iterator[str]:
    if not _is_on(process.variable("NCCL_INSPECTOR_ENABLE")):
        return
    if _is_on(process.variable("NCCL_INSPECTOR_PROM_DUMP")):
        yield "NCCL's Inspector writes only totals for Prometheus; set NCCL_INSPECTOR_PROM_DUMP=0"
    if process.variable("NCCL_INSPECTOR_DUMP_THREAD_ENABLE") == "0":
        yield "NCCL's Inspector has its writer switched off; set NCCL_INSPECTOR_DUMP_THREAD_ENABLE=1"
    if process.variable(_INTERVAL) == "0":
        yield f"before NCCL 2.30, the Inspector writes nothing at an interval of 0; set {_INTERVAL}=500"
    elif not _is_on(process.variable(_INTERVAL)):
        yield f"NCCL's Inspector has no interval, and writes nothing while it runs; set {_INTERVAL}=500"


def _new_names(process: JobProcess) -> list[str]:
    """Those that it sets without their older twins."""
    return [new for new, old in _OLDER_NAMES.items() if process.variable(new) and not process.variable(old)]


def _of_names(process: JobProcess, version_file: str) -> Iterator[str]:
    version = re.search(r"^__version__ = ['\"](\d{1,3})\.(\d{1,3})", version_file, re.MULTILINE)
    if version and (int(version[1]), int(version[2])) < _NEW_NAMES_FROM:
        for name in _new_names(process):
            remedy = f"set {_OLDER_NAMES[name]}=${name}"
            yield f"its PyTorch {version[1]}.{version[2]} does not know {name}; {remedy}"
