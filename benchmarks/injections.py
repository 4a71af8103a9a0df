"""Ways to hurt one simulated job, each with the verdict that it should lead to."""

import math
import random
from dataclasses import dataclass, field, replace

from fabriclens.simulator.faults import ALWAYS, Fault
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.scene import Scene


@dataclass
class Injection:
    mechanism: str
    fault: Fault
    causes: list[str]
    locations: list[dict] = field(default_factory=list)
    """Any of these is right; none accepts any."""
    ranks: list[int] | None = None
    status: str = "slow"
    root: int | None = None
    """For congestion: the port, whose other feeders are the aggressors."""
    stand_in: str | None = None
    """A job whose absence, not the fault's, gives the healthy time."""

    def regime_without(self, scene: Scene, time: float):
        if self.stand_in is not None:
            jobs = [replace(job, end=-1) if job.id == self.stand_in else job for job in scene.jobs]
            scene = replace(scene, jobs=jobs)
        return scene.regime_at(time, without=self.fault)


class Injector:
    """Each public method is a mechanism. It may change the scene's jobs; None means it cannot apply."""

    def __init__(self, scene: Scene, victim: int, spans, chance: random.Random):
        self.scene, self.victim, self.spans, self.chance = scene, victim, tuple(spans), chance
        self.fabric, self.design, self.job = scene.fabric, scene.fabric.design, scene.jobs[victim]
        self.host, self.gpu = chance.choice(self.job.hosts), chance.randrange(self.design.gpus)
        self.name = self.fabric.hosts[self.host]
        self.flow = chance.choice([flow for flow in self._flows() if flow.job == victim])
        self.per_rank = self.job.visibility in ("compute", "collectives")

    def _flows(self):
        return replace(self.scene).flows

    def _port(self, port):
        return dict(zip(("device", "port"), self.fabric.ports[port], strict=True))

    def _cable(self, port):
        return [self._port(port), self._port(self.fabric.peer(port))]

    def _fault(self, **effects):
        return Fault(self.spans, **effects)

    def _idle_hosts(self):
        busy = {host for job in self.scene.jobs for host in job.hosts}
        return [host for host in range(self.design.hosts) if host not in busy]

    def _add_job(self, hosts, **traits):
        """A job without GPUs that works only while the fault lasts."""
        spans = [(max(a, 0), min(b, self.scene.duration_s)) for a, b in self.spans]
        bursts = {"active": tuple(spans)} if len(spans) > 1 else {"start": spans[0][0], "end": spans[0][1]}
        job = SimJob(
            f"9{len(self.scene.jobs)}",
            tuple(hosts),
            compute_s=0.05,
            transfer_s=1,
            visibility="outside",
            gpus=False,
            name="copy",
        )
        self.scene.jobs = [*self.scene.jobs, replace(job, **bursts, **traits)]
        return job.id

    def rehash(self):
        """Flows of running jobs move onto one of the victim's links."""
        if self.design.routing == "adaptive" or len(self.flow.path) < 4 or self.spans == ALWAYS:
            return None
        link = self.flow.path[1]
        movable = [
            n
            for n, f in enumerate(self._flows())
            if f.path[0] != self.flow.path[0]
            and link not in f.path
            and any(link in p and p[0] == f.path[0] for p in f.choices)
        ]
        self.chance.shuffle(movable)
        steer = dict.fromkeys(movable[: self.chance.randint(2, 6)], link)
        return Injection("rehash", self._fault(steer=steer), ["congestion"], [self._port(link)], root=link)

    def collision(self):
        """A new job's flows land on one of the victim's uplinks."""
        if self.design.routing == "adaptive" or len(self.flow.path) < 4:
            return None
        link, group = self.flow.path[1], self.flow.source[0] // self.design.hosts_per_leaf
        near = [host for host in self._idle_hosts() if host // self.design.hosts_per_leaf == group]
        far = [host for host in self._idle_hosts() if host not in near]
        if not near or not far:
            return None
        job = self._add_job([near[0], far[-1]])
        own = len(self.scene.jobs) - 1
        steer = {
            n: link for n, f in enumerate(self._flows()) if f.job == own and any(link in p for p in f.choices)
        }
        return Injection(
            "collision", self._fault(steer=steer), ["congestion"], [self._port(link)], root=link, stand_in=job
        )

    def incast(self):
        """Several hosts send to one: an idle host, or one that the victim also uses."""
        idle = self._idle_hosts()
        if len(idle) < 4 or self.design.bonded:
            return None
        target = (
            self.host
            if self.chance.random() < 0.5 or len(idle) < 5
            else idle.pop(self.chance.randrange(len(idle)))
        )
        job = self._add_job([target, *idle[:6]], pattern="incast")
        link = self.fabric.peer(self.fabric.members[target, 0][0])
        return Injection("incast", self._fault(), ["congestion"], [self._port(link)], root=link, stand_in=job)

    def bond_overload(self):
        if not self.design.bonded or self.spans == ALWAYS:
            return None
        link = self.flow.path[0]
        steer = {n: link for n, flow in enumerate(self._flows()) if flow.source == self.flow.source}
        return Injection("bond_overload", self._fault(steer=steer), ["congestion"], self._cable(link))

    def nic_storm(self):
        link = self.flow.path[-1]
        places = (
            self._cable(link)
            if self.design.technology == "infiniband"
            else [self._port(self.fabric.peer(link))]
        )
        return Injection(
            "nic_storm", self._fault(pause={link: self.chance.uniform(0.4, 0.85)}), ["pfc_storm"], places
        )

    def switch_storm(self):
        if len(self.flow.path) < 4 or self.spans == ALWAYS:
            return None
        link = self.chance.choice(self.flow.path[1:-1])
        places = (
            self._cable(link)
            if self.design.technology == "infiniband"
            else [self._port(self.fabric.peer(link))]
        )
        return Injection(
            "switch_storm", self._fault(pause={link: self.chance.uniform(0.5, 0.9)}), ["pfc_storm"], places
        )

    def crc(self):
        link = self.chance.choice(self.flow.path)
        return Injection(
            "crc",
            self._fault(damage={link: self.chance.uniform(4e-4, 2e-3)}),
            ["link_errors"],
            self._cable(link),
        )

    def silent_loss(self):
        """Loss this slight is below what unsynchronised counters can show, so the place may stay open."""
        link = self.chance.choice(self.flow.path)
        places = [*self._cable(link), {"device": None, "port": None}]
        return Injection(
            "silent_loss", self._fault(loss={link: self.chance.uniform(4e-4, 2e-3)}), ["link_errors"], places
        )

    def flap(self):
        if self.spans == ALWAYS:
            return None
        link = self.chance.choice(self.flow.path if self.chance.random() < 0.4 else self.flow.path[:1])
        stalls = not self.design.bonded and link in (self.flow.path[0], self.flow.path[-1])
        spans = (
            tuple((start, min(end, start + self.chance.uniform(10, 30))) for start, end in self.spans)
            if stalls
            else self.spans
        )
        return Injection("flap", Fault(spans, speed={link: 0}), ["link_down"], self._cable(link))

    def degraded(self):
        link = self.chance.choice(self.flow.path)
        return Injection(
            "degraded",
            self._fault(speed={link: self.chance.choice((0.25, 0.5))}),
            ["link_degraded"],
            self._cable(link),
        )

    def throttle(self):
        fault = self._fault(clock={(self.host, self.gpu): self.chance.uniform(0.45, 0.8)})
        return Injection("throttle", fault, ["gpu_throttle"], [{"device": self.name, "gpu": self.gpu}])

    def nvlink(self):
        times = [
            t
            for start, end in self.spans
            for t in range(int(max(start, 0)) + 1, int(min(end, self.scene.duration_s)), 40)
        ]
        events = tuple((time, self.name, "xid", str(self.gpu), "74", "NVLink error") for time in times)
        fault = self._fault(work={(self.host, self.gpu): self.chance.uniform(1.3, 1.9)}, events=events)
        return Injection("nvlink", fault, ["gpu_fault"], [{"device": self.name, "gpu": self.gpu}])

    def _for_good(self):
        return ((self.chance.uniform(0.6, 0.75) * self.scene.duration_s, math.inf),)

    def gpu_lost(self):
        spans, gpu = self._for_good(), (self.host, self.gpu)
        self.scene.jobs = [
            replace(job, end=spans[0][0] + 30) if job is self.job else job for job in self.scene.jobs
        ]
        event = (spans[0][0], self.name, "xid", str(self.gpu), "79", "GPU has fallen off the bus")
        fault = Fault(spans, work={gpu: math.inf}, lost_gpu=gpu, events=(event,))
        return Injection(
            "gpu_lost", fault, ["gpu_fault"], [{"device": self.name, "gpu": self.gpu}], status="failed"
        )

    def hang(self):
        fault = Fault(self._for_good(), work={(self.host, self.gpu): math.inf})
        ranks = None if self.job.visibility == "outside" else [self._rank()]
        return Injection("hang", fault, ["stalled_rank"], [{"device": self.name}], ranks, status="hung")

    def _rank(self):
        return self.job.hosts.index(self.host) * self.design.gpus + self.gpu

    def pcie(self):
        nic = self.flow.source
        places = [self._port(port) for port in self.fabric.members[nic]]
        return Injection(
            "pcie", self._fault(pcie={nic: self.chance.choice((0.25, 0.5))}), ["pcie_degraded"], places
        )

    def cpu(self):
        fault = self._fault(cpu_wait={self.host: self.chance.uniform(0.33, 0.55)})
        return Injection("cpu", fault, ["cpu_contention"], [{"device": self.name}])

    def io_host(self):
        fault = self._fault(io_wait={self.host: self.chance.uniform(0.33, 0.55)})
        return Injection("io_host", fault, ["io_stall"], [{"device": self.name}])

    def io_all(self):
        fault = self._fault(io_wait=dict.fromkeys(self.job.hosts, self.chance.uniform(0.33, 0.55)))
        return Injection("io_all", fault, ["io_stall"], [{"device": None}])

    def slow_rank(self):
        fault = self._fault(work={(self.host, self.gpu): self.chance.uniform(1.25, 1.9)})
        if self.per_rank:
            return Injection("slow_rank", fault, ["slow_rank"], [{"device": self.name}], [self._rank()])
        return None if self.spans == ALWAYS else Injection("slow_rank", fault, ["unexplained"])

    def heavy_stage(self):
        if not self.per_rank:
            return None
        stage, factor = self.job.hosts[-max(1, len(self.job.hosts) // 4) :], self.chance.uniform(1.4, 1.8)
        work = {(host, gpu): factor for host in stage for gpu in range(self.design.gpus)}
        ranks = list(range(len(self.job.hosts) * self.design.gpus))[-len(work) :]
        return Injection("heavy_stage", self._fault(work=work), ["workload_imbalance"], ranks=ranks)

    def roving_rank(self):
        fault = self._fault(roving_work={self.job.id: self.chance.uniform(1.35, 1.8)})
        return Injection("roving_rank", fault, ["workload_imbalance"]) if self.per_rank else None

    def slow_transfer(self):
        fault = self._fault(transfer={self.job.id: self.chance.uniform(1.7, 3)})
        return None if self.spans == ALWAYS else Injection("slow_transfer", fault, ["unexplained"])

    def socket_fallback(self):
        if self.job.start < 0 or self.job.second_step_at:
            return None
        event = (self.job.start + 5, self.name, "transport_fallback", self.job.id, "", "NCCL uses sockets")
        ports = [port for nic in range(self.design.nics) for port in self.fabric.members[self.host, nic]]
        fault = Fault(throughput=dict.fromkeys(ports, 0.3), events=(event,))
        return Injection("socket_fallback", fault, ["transport_fallback"], [{"device": self.name}])

    def lossy_priority(self):
        link = self.flow.path[-1]
        device, port = self.fabric.ports[self.fabric.peer(link)]
        start = max(self.spans[0][0], self.job.start, 0)
        event = (start + 1, device, "qos_mismatch", port, "", "RDMA traffic is in a priority without PFC")
        fault = Fault(((start, math.inf),), overflow={link: self.chance.uniform(5e-4, 2e-3)}, events=(event,))
        return (
            None
            if self.job.second_step_at
            else Injection("lossy_priority", fault, ["qos_mismatch"], self._cable(link))
        )


MECHANISMS = [name for name in vars(Injector) if not name.startswith("_")]
