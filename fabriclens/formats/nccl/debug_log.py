"""What a job's NCCL lines say together: where each rank is, who sends to whom, and over what."""

from collections import defaultdict
from collections.abc import Iterator

from fabriclens.formats.nccl.debug_lines import Channel, Communicator, DebugLines, Process
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.causes import Cause
from fabriclens.model.records import Record, Records


class Ranks:
    """Each communicator numbers its ranks anew. The job's numbers are those of the largest."""

    def __init__(self, lines: DebugLines, world_size: int | None = None) -> None:
        everyone = [(p, c) for p in lines.processes.values() for c in p.communicators]
        self.size = world_size or max((c.size for _, c in everyone), default=0)
        self.processes: dict[int, tuple[Process, Communicator]] = {}
        self.by_device: dict[tuple[str, int, int], int] = {}
        """By host, pid and CUDA device."""
        for process, communicator in everyone:
            place = (process.host, process.pid, communicator.device)
            if communicator.size != self.size or place in self.by_device:
                continue
            earlier = self.processes.get(communicator.rank)
            if earlier and not earlier[0].last_line < process.first_line - self.size // 2:
                # Not a restart, but two groups of one size: no communicator holds the whole job.
                self.processes, self.by_device, self.size = {}, {}, 0
                break
            if earlier:
                del self.by_device[earlier[0].host, earlier[0].pid, earlier[1].device]
            self.processes[communicator.rank] = (process, communicator)
            self.by_device[place] = communicator.rank
        self._members = {(c.id, c.rank): self.own(p, c) for p, c in everyone if c.id}

    def own(self, process: Process, communicator: Communicator) -> int | None:
        return self.by_device.get((process.host, process.pid, communicator.device))

    def ends(self, process: Process, channel: Channel) -> tuple[int | None, int | None, int | None]:
        """The job's numbers for its rank, its peer and its proxy; each None unless it is certain.

        Only RCCL names a channel's communicator, so every one that fits is tried.
        """
        begun = process.communicators[: channel.communicators if process.announces_start else None]
        possible = {
            (self.own(process, c), *(self._member(process, c, r) for r in (channel.peer, channel.proxy)))
            for c in begun
            if c.rank == channel.rank and channel.peer < c.size and channel.pointer in (None, c.pointer)
        }
        remote = {ranks for ranks in possible if self._host_of(ranks[1]) != process.host}
        choices = [{ranks[part] for ranks in remote or possible} for part in range(3)]
        own, peer, proxy = (next(iter(choice)) if len(choice) == 1 else None for choice in choices)
        return own, peer, proxy

    def _host_of(self, rank: int | None) -> str | None:
        return self.processes[rank][0].host if rank in self.processes else None

    def _member(self, process: Process, communicator: Communicator, rank: int | None) -> int | None:
        if rank is None or (
            communicator.size == self.size and communicator.rank == self.own(process, communicator)
        ):
            return rank
        return self._members.get((communicator.id, rank)) if communicator.id else None


def facts(lines: DebugLines, ranks: Ranks, origin: Origin) -> Records:
    nics: dict[int, set[str]] = defaultdict(set)
    connections: dict[tuple[int, int], int | None] = {}
    queue_pairs: list[Record] = []
    for process in lines.processes.values():
        for channel in process.channels:
            own, peer, proxy = ranks.ends(process, channel)
            # With PXN a send leaves through the NIC of another rank on the host.
            if (carrier := own if channel.proxy is None else proxy) is not None:
                nics[carrier].update(process.nics(channel))
            if own is not None and peer is not None and channel.sends:
                connections[own, peer] = proxy
            elif own is not None and peer is not None:
                connections.setdefault((peer, own), None)
        for (nic, number), (device, known) in process.queue_pairs.items():
            rank = ranks.by_device.get((process.host, process.pid, device))
            place: Record = {"host": process.host, "nic": nic, "qp": number, "pid": process.pid, "rank": rank}
            queue_pairs.append({**origin.in_step, **place, **known})
    placements: list[Record] = [
        {**origin.in_step, "host": process.host, "rank": rank, "gpu": communicator.gpu, "nic": nic or None}
        for rank, (process, communicator) in sorted(ranks.processes.items())
        for nic in sorted(nics[rank]) or [""]
    ]
    if not placements:
        placements = [{**origin.in_step, "host": host} for host in sorted({h for h, _ in lines.processes})]
    return {
        "placements": placements,
        "connections": [
            {**origin.in_step, "src_rank": source, "dst_rank": target, "via_rank": proxy}
            for (source, target), proxy in sorted(connections.items())
        ],
        "queue_pairs": queue_pairs,
        "settings": [
            {**origin.in_step, "name": name, "value": value} for name, value in lines.settings.items()
        ],
    }


def fallbacks(lines: DebugLines, origin: Origin) -> Iterator[Record]:
    """By host. A job on one host uses no network, and GPUDirect is often off for just its far NICs."""
    for host, processes in lines.by_host().items():
        channels = [channel for process in processes for channel in process.channels]
        networks = sorted({channel.network for channel in channels})
        if "Socket" in networks:
            code, text = "socket", "NCCL sends over TCP sockets in place of RDMA"
            if any(process.no_rdma_device and process.channels for process in processes):
                text += "; it found no RDMA device"
        elif channels and not any(channel.direct for channel in channels):
            code = "no_gpudirect"
            text = (
                f"none of NCCL's connections over {networks[0]} uses GPUDirect RDMA, "
                "so all data goes through host memory"
            )
        else:
            continue
        event: Record = {"ts": origin.time, "device": host, "kind": Cause.TRANSPORT_FALLBACK.value}
        yield event | {"component": origin.job, "code": code, "text": text}


def take_events(lines: DebugLines, origin: Origin) -> list[Record]:
    events, lines.events = lines.events, []
    return [event | {"ts": event["ts"] or origin.time, "device": process.host} for process, event in events]


def whole_log(lines: DebugLines, ranks: Ranks, origin: Origin) -> Parsed:
    parsed = Parsed("nccl-log", facts(lines, ranks, origin), skipped=lines.skipped)
    parsed.records["events"] = [*fallbacks(lines, origin), *take_events(lines, origin)]
    processes = lines.processes.values()
    channels = [(channel, count) for process in processes for channel, count in process.channels.items()]
    sends = [(channel, count) for channel, count in channels if channel.sends]
    devices: dict[str, dict[str, list[str]]] = {}
    for process in processes:
        single = {} if 0 in process.fused else {n: [name] for n, (name, _) in process.adapters.items()}
        sockets = {n: [name] for n, name in process.sockets.items()} if process.network == "Socket" else {}
        efa = {n: nics for n in process.efa.names if (nics := process.efa.nics(n))}
        listed = sockets or efa or single | process.fused
        devices.setdefault(process.host, {}).update({str(number): nics for number, nics in listed.items()})
    used = {c.network + (" with GPUDirect" if c.direct else "") for c, _ in channels}
    summary = {"NCCL": lines.library, "transport": ", ".join(sorted(used))}
    parsed.records["settings"] += [{**origin.in_step, "name": n, "value": v} for n, v in summary.items() if v]
    parsed.details = {
        "library": lines.library,
        "ranks": ranks.size or None,
        "processes": len(processes),
        "networks": sorted({process.network for process in processes if process.network}),
        "devices": devices,
        "sends": sum(count for _, count in sends),
        "sends_with_gpudirect": sum(count for channel, count in sends if channel.direct),
        "sends_through_a_proxy": sum(count for channel, count in sends if channel.proxy is not None),
        "receives": sum(count for channel, count in channels if not channel.sends),
        "warnings": list(lines.warnings),
    }
    if not ranks.size and any(process.communicators for process in processes):
        parsed.notes.append(
            "No NCCL communicator holds all the processes, so their ranks in the job are unknown."
        )
    return parsed
