"""The faults of GPUs, NVSwitches and PCIe links, as the kernel logs them."""

import os
import re

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.privileges import KERNEL_LOG
from fabriclens.config import AgentConfig
from fabriclens.formats.gpu.pci import pci_name
from fabriclens.formats.gpu.xids import MAX_TEXT_LENGTH, parse_xid
from fabriclens.formats.signatures.hardware import checked_rows
from fabriclens.model.records import Record

# One fault can print thousands of lines.
MAX_FAULTS_PER_POLL, MAX_READS_PER_POLL = 20, 10_000
_NO_LOG = (
    "{} cannot be opened here, so Xids and other logged faults are not seen. "
    "In a container, run it privileged with the host's /dev/kmsg mounted; "
    "with Helm, set agent.hostDevices: true."
)


class KernelFaults:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._log: int | None = None
        self._patterns: list[tuple[re.Pattern[str], str]] = []

    def read(self, now: float) -> Reading:
        config = self._config
        drivers = (config.proc / "driver/nvidia", config.sys / "module/nvidia", config.sys / "module/amdgpu")
        if self._log is None:
            if not any(path.exists() for path in drivers):
                raise AbsentError("This machine has no NVIDIA or AMD GPU driver.")
            try:
                self._log = os.open(config.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
            except OSError as error:
                lacks_right = isinstance(error, PermissionError) and not KERNEL_LOG.held
                return Reading(
                    limits=[KERNEL_LOG.remedy if lacks_right else _NO_LOG.format(config.kernel_log)]
                )
            # What was logged before belongs to earlier jobs.
            os.lseek(self._log, 0, os.SEEK_END)
            self._patterns = [(re.compile(it), row.id) for row in checked_rows() for it in row.patterns]
        found: dict[object, Record] = {}
        for line in _new_text(self._log).splitlines():
            # The lines of a record's dictionary begin with a space, and its own line ends are escaped.
            if line[:1] != " " and (fault := self._fault(line.partition(";")[2].replace("\\x0a", " "))):
                # One Xid can be fatal in one line and not in the next.
                key = (fault["component"], fault["code"], *re.findall(r"\b(?:Fatal|Required)\b", line))
                found.setdefault(key, fault | {"ts": now, "device": config.name})
        return Reading({"events": list(found.values())[:MAX_FAULTS_PER_POLL]})

    def _fault(self, message: str) -> Record | None:
        if xid := parse_xid(message):
            return xid
        for pattern, signature in self._patterns:
            if found := pattern.search(message):
                subject, text = (
                    found.groupdict().get("subject") or "",
                    message[found.start() :][:MAX_TEXT_LENGTH],
                )
                return {"kind": "host_error", "component": pci_name(subject), "code": signature, "text": text}
        return None


def _new_text(log: int) -> str:
    pieces = []
    for _ in range(MAX_READS_PER_POLL):
        try:
            pieces.append(os.read(log, 8192))
        except BrokenPipeError:
            # The ring was overwritten; the next read goes on from its oldest line.
            continue
        except BlockingIOError:
            break
        if not pieces[-1]:
            break
    return b"".join(pieces).decode(errors="replace")
