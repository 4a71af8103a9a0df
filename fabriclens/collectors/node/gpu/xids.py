"""Xids, as the kernel logs them."""

import os

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.privileges import KERNEL_LOG
from fabriclens.config import AgentConfig
from fabriclens.formats.gpu.xids import parse_xid
from fabriclens.model.records import Record

# One fault can print thousands of lines.
MAX_XIDS_PER_POLL, MAX_READS_PER_POLL = 20, 10_000


class Xids:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._log: int | None = None

    def read(self, now: float) -> Reading:
        if not (self._config.proc / "driver/nvidia").exists():
            raise AbsentError("This machine has no NVIDIA driver.")
        if self._log is None:
            try:
                self._log = os.open(self._config.kernel_log, os.O_RDONLY | os.O_NONBLOCK)
            except PermissionError:
                return Reading(limits=[KERNEL_LOG.remedy])
            # What was logged before belongs to earlier jobs.
            os.lseek(self._log, 0, os.SEEK_END)
        found: dict[object, Record] = {}
        for line in _new_text(self._log).splitlines():
            if (xid := parse_xid(line)) and len(found) < MAX_XIDS_PER_POLL:
                event: Record = {"ts": now, "device": self._config.name, **xid}
                found.setdefault((xid["component"], xid["code"]), event)
        return Reading({"events": list(found.values())})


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
