"""How long this host's requests to NFS and Lustre take. The kernel's I/O pressure misses most such waits."""

import re
from contextlib import suppress

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.deltas import Deltas
from fabriclens.config import AgentConfig
from fabriclens.formats.small_files import text_of
from fabriclens.model.records import Record

Totals = dict[str, int]

# Those that a reader waits for. Writes are left out: they pile up in every checkpoint.
_NFS_MOUNT = re.compile(
    r"^device (\S+) mounted on \S+ with fstype nfs4? .*\n((?:[ \t].*\n?|\n)*)", re.MULTILINE
)
_NFS_REQUEST = re.compile(
    r"^\s*(?:READ|GETATTR|LOOKUP|ACCESS|OPEN|READDIR|READDIRPLUS): (\d+)(?: \d+){6} (\d+)", re.MULTILINE
)
_LUSTRE_REQUEST = re.compile(
    r"^(?:read|open|getattr|readdir|page_fault) +(\d+) samples \[usecs?\] \d+ \d+ (\d+)", re.MULTILINE
)


def nfs_totals(mountstats: str) -> dict[str, Totals]:
    """By export: several mounts of one share its counters."""
    mounts = _NFS_MOUNT.findall(mountstats)
    return {export: _added(_NFS_REQUEST.findall(body), 1000) for export, body in mounts}


def lustre_totals(stats: str) -> Totals:
    return _added(_LUSTRE_REQUEST.findall(stats), 1)


def _added(rows: list[tuple[str, str]], microseconds: int) -> Totals:
    requests, waited = sum(int(count) for count, _ in rows), sum(int(time) for _, time in rows)
    return {"requests": requests, "us": microseconds * waited}


class Storage:
    def __init__(self, config: AgentConfig, deltas: Deltas[str] | None = None) -> None:
        self._config, self._deltas = config, deltas or Deltas()

    def read(self, now: float) -> Reading:
        proc, sys = self._config.proc, self._config.sys
        totals = nfs_totals(text_of(proc / "self/mountstats"))
        mounted, readable = " lustre " in text_of(proc / "self/mounts"), False
        for root in (proc / "fs/lustre/llite", sys / "kernel/debug/lustre/llite") if mounted else ():
            with suppress(OSError):
                for folder in root.iterdir():
                    if stats := text_of(folder / "stats"):
                        totals[folder.name], readable = lustre_totals(stats), True
        if not totals and not mounted:
            raise AbsentError("No NFS or Lustre file system is mounted.")
        elapsed, amounts = self._deltas.update(totals)
        # The mount that is waited for most, so that a fast one does not dilute it.
        whole = (amount for amount in amounts.values() if amount.keys() == {"requests", "us"})
        worst = max(whole, key=lambda amount: amount["us"], default=None)
        rows: list[Record] = []
        if worst:
            latency = round(worst["us"] / 1e6 / worst["requests"], 6) if worst["requests"] else None
            pending = round(worst["us"] / 1e6 / elapsed, 4)
            waits: Record = {"storage_requests": pending, "storage_latency_s": latency}
            rows.append({"ts": now, "host": self._config.name, **waits})
        limit = "Lustre's statistics are in debugfs; give the agent AmbientCapabilities=CAP_DAC_READ_SEARCH."
        return Reading({"host_samples": rows}, limits=[limit] * (mounted and not readable))
