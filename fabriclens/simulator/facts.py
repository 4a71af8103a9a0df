"""A scene's cabling, jobs, placements and events."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from fabriclens.model.records import Record, Records
from fabriclens.simulator.fabrics import SimFabric
from fabriclens.simulator.jobs import SimJob, host_pairs, nics_used
from fabriclens.simulator.scene import Scene


def facts(scene: Scene) -> Records:
    records: Records = defaultdict(list, routes=list(_routes(scene)), events=list(_events(scene)))
    _add_cabling(records, scene)
    for job in scene.jobs:
        _add_job(records, scene, job)
    return {kind: rows for kind, rows in records.items() if rows}


def _add_cabling(records: Records, scene: Scene) -> None:
    fabric, design = scene.fabric, scene.fabric.design
    switch: Record = {"role": "switch", "load_balancing": design.routing}
    for device in sorted({device for device, _ in fabric.ports}):
        role: Record = {"role": "host"} if device in fabric.hosts else switch
        records["devices"].append(role | {"device": device})
    for port in range(0, len(fabric.ports), 2):
        near, (peer, peer_port) = _port(fabric, port), fabric.ports[fabric.peer(port)]
        far: Record = {"peer_device": peer, "peer_port": peer_port}
        if port not in scene.uncharted_ports:
            records["links"].append(near | far | {"gbps": fabric.gbps[port]})
        if fabric.plane[port] is None and scene.polling.labels:
            records["ports"].append(near | {"network": "management"})
    for (host, nic), members in fabric.members.items():
        name, ip = fabric.nic_name(nic), fabric.address(host, nic)
        records["addresses"].append({"device": fabric.hosts[host], "port": name, "ip": ip})
        for port in members:
            row = _port(fabric, port) | {"parent": name if design.bonded else None}
            label: Record = {"network": "compute", "plane": fabric.plane[port]}
            records["ports"].append(row | label if scene.polling.labels else row)


def _port(fabric: SimFabric, port: int, column: str = "port") -> Record:
    return {"device": fabric.device(port), column: fabric.ports[port][1]}


def _routes(scene: Scene) -> Iterator[Record]:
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
            start, end = since.pop((link, address)), scene.epoch + time if regime else None
            yield _port(fabric, link, "out_port") | {"destination": address, "start": start, "end": end}
        since |= dict.fromkeys(now - since.keys(), scene.epoch + time if time else None)


def _events(scene: Scene) -> Iterator[Record]:
    columns = ("ts", "device", "kind", "component", "code", "text")
    for fault in scene.faults:
        events = list(fault.events)
        for port in (port for port, speed in fault.speed.items() if speed == 0):
            device, name = scene.fabric.ports[port]
            for down, up in fault.spans:
                events += [(down, device, "link_down", name, "", ""), (up, device, "link_up", name, "", "")]
        for time, *fields in events:
            if 0 <= time < scene.duration_s:
                stamp = scene.epoch + time + scene.clock_error_s(fields[0])
                yield dict(zip(columns, (stamp, *fields), strict=True))


def _rank(fabric: SimFabric, job: SimJob, host: int, nic: int) -> int:
    """The first of the ranks that use a NIC."""
    return job.hosts.index(host) * fabric.design.gpus + nic * fabric.design.gpus // fabric.design.nics


def _add_job(records: Records, scene: Scene, job: SimJob) -> None:
    fabric, design = scene.fabric, scene.fabric.design

    def span(start: float, end: float) -> Record:
        return {"start": scene.epoch + start, "end": scene.epoch + end if end <= scene.duration_s else None}

    crashed = any(
        fault.lost_gpu and fault.lost_gpu[0] in job.hosts and job.start < fault.spans[0][0] < job.end
        for fault in scene.faults
    )
    state = "RUNNING" if job.end > scene.duration_s else "FAILED" if crashed else "COMPLETED"
    described: Record = {"job": job.id, "name": job.name, "user": job.user, "state": state}
    records["jobs"].append(described | span(job.start, job.end))
    ranked = job.visibility != "outside" and job.gpus
    nearest_nics = [(gpu, gpu * design.nics // design.gpus) for gpu in range(design.gpus)]
    for step, start, end in scene.steps(job):
        own: Record = {"job": job.id, "step": step} | span(start, end)
        records["steps"].append(own)
        records["settings"] += [own | {"name": name, "value": value} for name, value in job.settings]
        for position, host in enumerate(job.hosts):
            for gpu, nic in nearest_nics if job.gpus else [(None, nic) for nic in nics_used(job, fabric)]:
                rank = position * design.gpus + (gpu or 0) if ranked else None
                place: Record = {"host": fabric.hosts[host], "gpu": gpu, "nic": fabric.nic_name(nic)}
                records["placements"].append(own | place | {"rank": rank})
        for pair, nic in itertools.product(host_pairs(job) if ranked else (), nics_used(job, fabric)):
            source, target = (_rank(fabric, job, host, nic) for host in pair)
            records["connections"].append(own | {"src_rank": source, "dst_rank": target})
