"""Logs from inside pods: where the runtime keeps them, and their names for hosts, processes and NICs."""

import re
from pathlib import Path

from fabriclens.collectors.node.logs.discovery import JobFile
from fabriclens.collectors.node.processes import JobProcess
from fabriclens.config import AgentConfig
from fabriclens.model.names import short_name
from fabriclens.model.records import Record, Records

_HOST_COLUMNS = {"placements": "host", "queue_pairs": "host", "events": "device"}


def consoles(folder: Path, processes: list[JobProcess]) -> list[JobFile]:
    """What each container prints. Its own output is only a pipe to the runtime."""
    files = []
    for pod, container in {p.pod: p.container for p in processes if p.pod and p.container}.items():
        if re.fullmatch(r"[a-z0-9-]+", container.name):
            # One for each time that it was started.
            logs = [log for log in folder.glob(f"*_{pod.uid}/{container.name}/*.log") if log.stem.isdecimal()]
            if logs:
                files.append(JobFile([str(max(logs, key=lambda log: int(log.stem)))], container.step, None))
    return files


def own_name(process: JobProcess, node: str) -> tuple[str, int]:
    """The host and pid that it writes into its logs."""
    inside = process.variable("HOSTNAME" if process.container else "SLURMD_NODENAME") if process.pod else ""
    return short_name(inside) or node, process.inner_pid or process.pid


def as_on_node(records: Records, processes: list[JobProcess], config: AgentConfig) -> Records:
    """What a launcher relays from other pods is left out: only their own agents know their machines."""
    pids = {own_name(process, config.name): process.pid for process in processes if not process.launches}
    hosts = {host for host, _ in pids} | ({config.name} if pids else set())

    def renamed(row: Record, column: str) -> Record:
        known: Record = {column: config.name}
        if isinstance(pid := row.get("pid"), int):
            known["pid"] = pids.get((str(row[column]), pid))
        # A pod's eth0 is not the machine's.
        if row.get("nic") and not (config.sys / "class/infiniband" / str(row["nic"]).split("/")[0]).exists():
            known["nic"] = row["nic"] if "qp" in row else None
        return row | known

    changed = {
        kind: [renamed(row, column) for row in records.get(kind, ()) if row[column] in hosts]
        for kind, column in _HOST_COLUMNS.items()
    }
    return records | changed
