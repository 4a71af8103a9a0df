"""The driver's Xid lines in a kernel log."""

import re

from fabriclens.formats.gpu.pci import pci_name
from fabriclens.formats.parsed import UNKNOWN_HOST, Origin, Parsed
from fabriclens.formats.timestamps import any_stamp
from fabriclens.model.records import Record

MAX_TEXT_LENGTH = 300
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)[^)]*\): (\d{1,4}),? *(.*)")
_IDENTITY = re.compile(r"NVRM: GPU at PCI:([0-9a-fA-F:.]+): (GPU-[0-9a-f-]{36})")
_SYSLOG_HOST = re.compile(r"\d\S* ([\w-]+)\S* kernel:")
_UPTIME = re.compile(r"\[ *(\d{1,10}\.\d+)\]")


def parse_xid(line: str) -> Record | None:
    """The pid in its text may be that of a monitoring tool, so it names no job."""
    found = _XID.search(line)
    if not found or not (gpu := pci_name(found[1])):
        return None
    return {"kind": "xid", "component": gpu, "code": found[2], "text": found[3].strip()[:MAX_TEXT_LENGTH]}


class KernelLog:
    def __init__(self, origin: Origin) -> None:
        self._origin, self._parsed = origin, Parsed("kernel-log")
        self._undated: list[tuple[str, Record]] = []
        self._last_uptime = self._latest = 0.0

    def feed(self, line: str) -> bool:
        if uptime := _UPTIME.match(line):
            self._last_uptime = float(uptime[1])
        if "NVRM:" not in line:
            return False
        origin, named = self._origin, _SYSLOG_HOST.search(line)
        host = named[1] if named and origin.host == UNKNOWN_HOST else origin.host
        if xid := parse_xid(line):
            ts = any_stamp(line, origin.zone, origin.time, self._latest)
            event, self._latest = {"ts": ts, "device": host, **xid}, ts or self._latest
            self._parsed.records["events"].append(event)
            if event["ts"] is None:
                self._undated.append((line, event))
        elif found := _IDENTITY.search(line):
            pci = pci_name(found[1])
            self._parsed.records["gpus"].append({"host": host, "gpu": pci, "pci": pci, "uuid": found[2]})
        else:
            self._parsed.skipped += "Xid" in line
        return True

    def time_by_uptime(self, line: str) -> float | None:
        """Of a line that begins with the seconds since the boot, once the whole log has been fed."""
        if not (uptime := _UPTIME.match(line)):
            return None
        return max(0, self._origin.time - max(0, self._last_uptime - float(uptime[1])))

    def whole(self) -> Parsed:
        for line, event in self._undated:
            event["ts"] = self.time_by_uptime(line) or self._origin.time
        if self._undated:
            self._parsed.notes.append(
                "The kernel log has no dates, so its last line is put at the file's last change. "
                "`dmesg --time-format iso` gives them."
            )
        return self._parsed
