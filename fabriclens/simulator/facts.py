"""A scene's cabling, jobs, layouts and events."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from fabriclens.model.records import Record, Records
from fabriclens.simulator.fabrics import SimFabric
from fabriclens.simulator.jobs import SimJob, host_pairs, nics_used
from fabriclens.simulator.scene import Scene


def facts(scene: Scene) -> Records:
    records: Records = defaultdict(list)
    for kind, row in itertools.chain(
        _cabling(scene), _routes(scene), _events(scene), *(_job(scene, job) for job in scene.jobs)
    ):
        records[kind].append(row)
    return records


def _cabling(scene: Scene) -> Iterator[tuple[str, Record]]:
    fabric, design = scene.fabric, scene.fabric.design
    for device in sorted({device for device, _ in fabric.ports}):
        host = device in fabric.hosts
        yield (
            "devices",
            {
                "device": device,
                "role": "host" if host else "switch",
                "load_balancing": None if host else design.routing,
            },
        )
    for port in range(0, len(fabric.ports), 2):
        (device, name), (peer, peer_name) = fabric.ports[port], fabric.ports[fabric.peer(port)]
        yield (
            "links",
            {
                "device": device,
                "port": name,
                "peer_device": peer,
                "peer_port": peer_name,
                "gbps": fabric.gbps[port],
            },
        )
        if fabric.plane[port] is None and scene.polling.labels:
            yield "ports", {"device": device, "port": name, "network": "management"}
    for (host_number, nic), members in fabric.members.items():
        device = fabric.hosts[host_number]
        yield (
            "addresses",
            {"device": device, "port": fabric.nic_name(nic), "ip": fabric.address(host_number, nic)},
        )
        for port in members:
            row: Record = {
                "device": device,
                "port": fabric.ports[port][1],
                "parent": fabric.nic_name(nic) if design.bonded else None,
            }
            yield (
                "ports",
                row | ({"network": "compute", "plane": fabric.plane[port]} if scene.polling.labels else {}),
            )


def _routes(scene: Scene) -> Iterator[tuple[str, Record]]:
    if not scene.polling.routes:
        return
    fabric, since = scene.fabric, dict[tuple[int, str], float | None]()
    for time, regime in zip(scene.changes, [*scene.regimes, None], strict=True):
        routes = zip(scene.flows, regime.routes, strict=True) if regime else ()
        now = {
            (link, fabric.address(*f.target))
            for f, paths in routes
            for path in paths or [f.path]
            for link in path[1:]
        }
        for link, address in sorted(since.keys() - now):
            row: Record = {
                "device": fabric.device(link),
                "destination": address,
                "out_port": fabric.ports[link][1],
            }
            yield (
                "routes",
                row | {"start": since.pop((link, address)), "end": scene.epoch + time if regime else None},
            )
        since |= dict.fromkeys(now - since.keys(), scene.epoch + time if time else None)


def _events(scene: Scene) -> Iterator[tuple[str, Record]]:
    for fault in scene.faults:
        events = list(fault.events)
        for port in (port for port, speed in fault.speed.items() if speed == 0):
            device, name = scene.fabric.ports[port]
            for span in fault.spans:
                events += [
                    (time, device, kind, name, "", "")
                    for time, kind in zip(span, ("link_down", "link_up"), strict=True)
                ]
        for time, *fields in events:
            if 0 <= time < scene.duration_s:
                yield (
                    "events",
                    {
                        "ts": scene.epoch + time,
                        **dict(zip(("device", "kind", "component", "code", "text"), fields, strict=True)),
                    },
                )


def _rank(fabric: SimFabric, job: SimJob, host: int, nic: int) -> int:
    """The first of the ranks that use a NIC."""
    return job.hosts.index(host) * fabric.design.gpus + nic * fabric.design.gpus // fabric.design.nics


def _job(scene: Scene, job: SimJob) -> Iterator[tuple[str, Record]]:
    fabric, design = scene.fabric, scene.fabric.design

    def span(start: float, end: float) -> Record:
        return {"start": scene.epoch + start, "end": scene.epoch + end if end <= scene.duration_s else None}

    crashed = any(
        fault.lost_gpu and fault.lost_gpu[0] in job.hosts and job.start < fault.spans[0][0] < job.end
        for fault in scene.faults
    )
    state = (
        "RUNNING"
        if math.isinf(job.end) or job.end > scene.duration_s
        else "FAILED"
        if crashed
        else "COMPLETED"
    )
    yield (
        "jobs",
        {"job": job.id, "name": job.name, "user": job.user, "state": state} | span(job.start, job.end),
    )
    ranked = job.visibility != "outside" and job.gpus
    for step, start, end in scene.steps(job):
        own: Record = {"job": job.id, "step": step} | span(start, end)
        yield "steps", own
        yield from (("settings", own | {"name": name, "value": value}) for name, value in job.settings)
        for position, host in enumerate(job.hosts):
            seats = [(gpu, gpu * design.nics // design.gpus) for gpu in range(design.gpus)]
            for gpu, nic in seats if job.gpus else [(None, nic) for nic in nics_used(job, fabric)]:
                rank = position * design.gpus + (gpu or 0) if ranked else None
                yield (
                    "placements",
                    own | {"host": fabric.hosts[host], "rank": rank, "gpu": gpu, "nic": fabric.nic_name(nic)},
                )
        for (source, target), nic in itertools.product(
            host_pairs(job) if ranked else (), nics_used(job, fabric)
        ):
            yield (
                "connections",
                own
                | {"src_rank": _rank(fabric, job, source, nic), "dst_rank": _rank(fabric, job, target, nic)},
            )
