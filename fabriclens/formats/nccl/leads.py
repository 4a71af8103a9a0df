"""What NCCL's start-up lines show when they are compared: an odd NIC, an odd MTU, a process on one core."""

from collections import Counter
from collections.abc import Iterator

from fabriclens.formats.logs.messages import Message
from fabriclens.formats.nccl.debug_lines import DebugLines, Process
from fabriclens.model import units

MAX_CPUS_OF_ONE_CORE = 2  # one core may be two hardware threads
GPUS_FOR_SEVERAL_NICS = 4  # a host with fewer often has only one
_TRANSPORTS = {"roce": "RoCE", "infiniband": "InfiniBand"}


def find_leads(lines: DebugLines, *, has_nvlink: bool) -> Iterator[Message]:
    """`has_nvlink` says that another file shows NVLink between all of a host's GPUs."""
    by_host = lines.by_host()
    yield from _odd_mtus(by_host)
    for host, processes in by_host.items():
        yield from _odd_nics(host, processes)
        if cpus := [p.cpus for p in processes if p.cpus and p.cpus <= MAX_CPUS_OF_ONE_CORE]:
            text = f"NCCL's affinity mask holds {units.count(cpus[0], 'CPU')}"
            yield Message(0, "one_core", host=host, text=text)
        nics = {adapter[0] for process in processes for adapter in process.adapters.values()}
        shares_one_nic = len(nics) == 1 and len(processes) >= GPUS_FOR_SEVERAL_NICS
        if "NCCL_IB_HCA" in lines.settings and shares_one_nic and any(p.channels for p in processes):
            text = f"NCCL_IB_HCA={lines.settings['NCCL_IB_HCA']}, for {len(processes)} GPUs"
            yield Message(0, "one_nic", host=host, text=text)
        paths = {path for process in processes for path in process.local_paths}
        if paths == {"SHM"}:
            apart = len(processes) > 1 and {c.device for p in processes for c in p.communicators} == {0}
            text = "all channels between its GPUs go via SHM" + ", and each process sees one GPU" * apart
            kind = "shared_memory_over_nvlink" if has_nvlink else "shared_memory"
            yield Message(0, kind, host=host, text=text)


def _odd_nics(host: str, processes: list[Process]) -> Iterator[Message]:
    """One that NCCL lists but never sends through does no harm, once the connections are made."""
    transports = dict(adapter for process in processes for adapter in process.adapters.values())
    counts = Counter(transports.values()).most_common()
    if len(counts) < 2:
        return
    usual = "infiniband" if counts[0][1] == counts[1][1] else counts[0][0]
    used = {nic for process in processes for channel in process.channels for nic in process.nics(channel)}
    odd = [nic for nic, transport in transports.items() if transport != usual and (nic in used or not used)]
    if odd and used != set(odd):
        text = f"{units.listing(odd)}: {_TRANSPORTS[transports[odd[0]]]}, among {_TRANSPORTS[usual]} ports"
        yield Message(0, "unlike_nic", host=host, subject=",".join(odd), text=text)


def _odd_mtus(by_host: dict[str, list[Process]]) -> Iterator[Message]:
    mtus = {
        host: {
            int(known["mtu"] or 0) for p in processes for _, known in p.queue_pairs.values() if "mtu" in known
        }
        for host, processes in by_host.items()
    }
    votes = Counter(mtu for found in mtus.values() for mtu in found)
    usual = max(votes, key=lambda mtu: (votes[mtu], mtu), default=0)
    for host, found in mtus.items():
        if odd := found - {usual}:
            subject = f"{min(odd)} (its peers: {usual})"
            text = f"its queue pairs' MTU is {subject}"
            yield Message(0, "mtu_mismatch", host=host, subject=subject, text=text)
