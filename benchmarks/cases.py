"""Random simulated cases. Their labels come from solving each again without its fault."""

import itertools
import math
import random
from dataclasses import dataclass, field, replace

from benchmarks import production
from benchmarks.injections import MECHANISMS, Injection, Injector
from fabriclens.simulator.contention import solve
from fabriclens.simulator.fabrics import Design, SimFabric
from fabriclens.simulator.faults import ALWAYS, Fault
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.scene import Polling, Scene

# A victim lost at least this share of its time during the fault, a healthy job less than that in any
# regime. Jobs in between are not judged.
VICTIM, HEALTHY = 0.10, 0.02
HEALTHY_CASE_SHARE = 1 / 8
# Congestion gets more than its share: it is the point of the product, and the hardest to pin down.
_DRAWN = [*MECHANISMS, *["rehash", "collision", "incast"] * 2]


@dataclass
class Case:
    seed: int
    scene: Scene
    injections: list[Injection]
    truth: dict
    """In the form of a practice recording's truth.json."""
    unjudged: dict = field(default_factory=dict)
    """Victims that production conditions took out of the truth, each with the reason."""


def production_case(seed: int, runs: dict | None = None) -> Case:
    """With noisy jobs and a mix of conditions. A fault that these hide is counted, and not redrawn."""
    setting = production.draw_setting(seed, runs or {})
    healthy = random.Random(f"healthy {seed}").random() < HEALTHY_CASE_SHARE
    case = healthy_case(seed, setting) if healthy else make_case(seed, setting=setting)
    truth, unjudged = production.fair_labels(case.scene, case.injections, case.truth)
    return replace(case, truth=truth, unjudged=unjudged)


def make_case(seed: int, mechanism: str | None = None, setting: production.Setting | None = None) -> Case:
    """Redraws until the first job is a victim of the first fault."""
    chance = random.Random(seed)
    mechanism = mechanism or _DRAWN[seed % len(_DRAWN)]
    while True:
        scene = _random_scene(chance, seed, setting)
        two = chance.random() < 0.3
        spans = _random_spans(chance, scene, scene.jobs[0], early=two)
        injections = [getattr(Injector(scene, 0, spans, chance), mechanism)()]
        if two and injections[0] and injections[0].status == "slow":
            victim = chance.randrange(2)
            other = chance.choice(
                [name for name in MECHANISMS if name not in (mechanism, "gpu_lost", "hang")]
            )
            spans = [(a := chance.uniform(0.45, 0.6) * scene.duration_s, a + 0.3 * scene.duration_s)]
            injections.append(getattr(Injector(scene, victim, spans, chance), other)())
        if not all(injections):
            continue
        scene.faults = [*(injection.fault for injection in injections), *_decoys(chance, replace(scene))]
        scene = replace(scene)
        truth = label(scene, injections)
        if any(
            fault["mechanism"] == mechanism for fault in truth.get(scene.jobs[0].id, {}).get("faults", ())
        ):
            return Case(seed, scene, injections, truth)


def healthy_case(seed: int, setting: production.Setting | None = None) -> Case:
    chance = random.Random(seed)
    scene = _random_scene(chance, seed, setting)
    scene = replace(scene, faults=_decoys(chance, scene))
    return Case(seed, scene, [], label(scene, []))


def _random_scene(chance, seed, setting):
    large = setting is not None and setting.large
    shape = chance.choice([{}, {}, {"rails": True}, {"pods": 2}, {"planes": 2}, {"bonded": True, "nics": 1}])
    technology = chance.choice(("dcqcn", "dcqcn", "pfc", "infiniband"))
    routing = chance.choice(
        ("static", "adaptive") if technology == "infiniband" else ("ecmp", "ecmp", "ecmp", "adaptive")
    )
    design = Design(
        hosts=chance.choice((40, 44) if large else (20, 24)),
        gpus=chance.choice((2, 4)),
        spines=chance.choice((2, 4, 4, 8)),
        management=chance.random() < 0.4,
        gbps=chance.choice((100, 200, 400)),
        technology=technology,
        routing=routing,
        **shape,
    )
    interval = chance.choice((5, 10, 10, 15, 30, 60))
    polling = Polling(
        interval_s=chance.choice((interval, min(interval, 10))),
        switch_interval_s=interval,
        skew_s=chance.choice((0, 1, 3)),
        lost_share=chance.choice((0, 0.01, 0.04)),
        flow_samples=chance.random() < 0.35,
        labels=chance.random() < 0.7,
        routes=routing == "static" and chance.random() < 0.5,
        pause_frames_only=chance.random() < 0.15,
    )
    duration = max(1200, 50 * interval, setting.least_duration_s if setting else 0)
    sizes = [(8, 16), (4, 8), (2, 4), (2, 4)] if large else [(2, 4)] * 4
    hosts = chance.sample(range(design.hosts), design.hosts)
    jobs = [
        _random_job(
            chance, str(100 + n), [hosts.pop() for _ in range(chance.randint(*size))], duration, n < 2
        )
        for n, size in enumerate(sizes)
    ]
    scene = Scene(
        SimFabric(design),
        jobs,
        (),
        duration,
        polling,
        seed,
        1_780_000_000 + chance.uniform(0, 1e7),
        chance.choice((0.005, 0.015, 0.03)),
    )
    return setting.applied_to(scene) if setting else scene


def _random_job(chance, job_id, hosts, duration, lasting):
    iteration, duty = (
        chance.uniform(0.8, 4.5),
        chance.choice((chance.uniform(0.1, 0.3), chance.uniform(0.3, 0.6))),
    )
    return SimJob(
        job_id,
        tuple(sorted(hosts)),
        start=chance.choice((-5000, chance.uniform(0.01, 0.05 if lasting else 0.4) * duration)),
        end=math.inf if lasting else chance.choice((math.inf, chance.uniform(0.75, 0.98) * duration)),
        compute_s=iteration * (1 - duty),
        transfer_s=iteration * duty,
        pattern=chance.choice(("ring", "ring", "ring", "all_to_all" if len(hosts) <= 8 else "ring")),
        visibility=chance.choice(
            ("outside", "outside", "iterations", "iterations", "compute", "collectives")
        ),
        name=f"run-{job_id}",
        checkpoint_every=chance.choice((0, round(chance.uniform(0.15, 0.3) * duration / iteration))),
        checkpoint_s=chance.uniform(6, 20),
        second_step_at=chance.uniform(0.1, 0.15) * duration if lasting and chance.random() < 0.2 else None,
    )


def _random_spans(chance, scene, job, early):
    duration, kind = scene.duration_s, chance.random()
    if kind < 0.15 and not early:
        return ALWAYS
    if kind < 0.6 or early:
        start = chance.uniform(0.22, 0.3 if early else 0.6) * duration
        return [(start, start + chance.uniform(0.15, 0.35) * duration)]
    starts = [(0.22 + 0.18 * n + chance.uniform(0, 0.08)) * duration for n in range(chance.randint(3, 4))]
    return [(start, start + chance.uniform(0.04, 0.07) * duration) for start in starts]


def _decoys(chance, scene):
    """Alarming things that cost nothing."""
    fabric, duration = scene.fabric, scene.duration_s
    used = {
        link
        for flow in scene.flows
        for path in (flow.choices if fabric.design.routing == "adaptive" else [flow.path])
        for link in path
    }
    compute = [link for link in range(len(fabric.ports)) if fabric.plane[link] is not None]
    unused = [link for link in compute if not {link, fabric.peer(link)} & used]
    hosts = [host for job in scene.jobs for host in job.hosts]

    def sometime(longest):
        start = chance.uniform(0.05, 0.85) * duration
        return ((start, start + chance.uniform(0.3, 1) * longest),)

    xid = (
        chance.uniform(0, duration),
        fabric.hosts[chance.choice(hosts)],
        "xid",
        "0",
        "63",
        "Row remapping event",
    )
    management = [link for link in range(len(fabric.ports)) if fabric.plane[link] is None]
    decoys = [
        Fault(damage={link: chance.uniform(2e-7, 3e-6) for link in chance.sample(sorted(used), 3)}),
        Fault(cpu_wait={chance.choice(hosts): chance.uniform(0.1, 0.19)}, events=(xid,)),
        Fault(sometime(300), cpu_wait={chance.choice(hosts): chance.uniform(0.1, 0.19)}),
        Fault(sometime(300), clock={(chance.choice(hosts), 0): 0.99}),
        Fault(sometime(400), background=dict.fromkeys(management, 1.0)),
    ]
    if unused:
        decoys += [Fault(sometime(40), speed={chance.choice(unused): 0}) for _ in range(2)]
        decoys.append(Fault(speed={chance.choice(unused): 0.5}))
    if idle := [link for link in unused if fabric.on_host(fabric.peer(link))]:
        decoys.append(Fault(sometime(400), pause={chance.choice(idle): 0.3}))
    return decoys


def label(scene, injections):
    spans = list(itertools.pairwise(scene.changes))
    healthy = [
        [
            injection.regime_without(scene, (a + b) / 2) if injection.fault.active_at((a + b) / 2) else None
            for a, b in spans
        ]
        for injection in injections
    ]
    truth = {}
    for number, job in enumerate(scene.jobs):
        if not job.gpus:
            continue
        timeline = scene.timelines[number]
        breaks = timeline.checkpoints + timeline.evaluations
        worked = [_inside(timeline.working, span) - _inside(breaks, span) for span in spans]
        times = [regime.iteration_s(number) for regime in scene.regimes]
        faults, unclear, explained = [], False, set()
        for injection, regimes in zip(injections, healthy, strict=True):
            shares = {
                i: _lost_share(regime.iteration_s(number), times[i])
                for i, regime in enumerate(regimes)
                if regime and worked[i] > 0
            }
            lost, seconds = (
                sum(share * worked[i] for i, share in shares.items()),
                sum(worked[i] for i in shares),
            )
            if seconds and lost / seconds >= VICTIM:
                faults.append(
                    _expected(
                        scene,
                        number,
                        injection,
                        [spans[i] for i in shares],
                        lost,
                        {i: regimes[i] for i in shares},
                    )
                )
                explained |= shares.keys()
            else:
                unclear |= any(abs(share) >= HEALTHY for share in shares.values())
        # Jobs also meet by chance as they come and go; that is real congestion, but has no label.
        others = [time for i, time in enumerate(times) if worked[i] > 0 and i not in explained]
        if len(injections) == 1:
            others += [healthy[0][i].iteration_s(number) for i in explained]
        if not unclear and (not others or 1 - min(others) / max(others) < HEALTHY):
            statuses = {
                injection.status
                for injection in injections
                if any(f["mechanism"] == injection.mechanism for f in faults)
            }
            truth[job.id] = {"status": sorted(statuses) or ["healthy"], "faults": faults}
    return truth


def _lost_share(healthy_s, actual_s):
    return 0 if healthy_s == actual_s else 1 - healthy_s / actual_s


def _inside(spans, window):
    return sum(max(0, min(end, window[1]) - max(start, window[0])) for start, end in spans)


def _roots_behind_pauses(scene, number, regimes):
    """Overfed links that, if widened, would give the job at least half of its lost time back."""
    longest = max(regimes, key=lambda i: scene.changes[i + 1] - scene.changes[i])
    hurt, time = scene.regimes[longest], (scene.changes[longest] + scene.changes[longest + 1]) / 2
    halfway = (hurt.iteration_s(number) + regimes[longest].iteration_s(number)) / 2
    for link in (link for link, share in enumerate(hurt.queueing) if share > 0.01):
        widened = [*hurt.faults, Fault(throughput={link: 10})]
        if solve(scene.fabric, scene.jobs, scene.flows, widened, time).iteration_s(number) <= halfway:
            yield link


def _expected(scene, number, injection, spans, lost, regimes):
    fault = {"mechanism": injection.mechanism, "causes": injection.causes, "locations": injection.locations}
    if injection.status != "failed":
        fault["intervals"] = [[scene.epoch + start, scene.epoch + end] for start, end in spans]
        fault["lost_s"] = lost
    if injection.ranks is not None and number == 0:
        fault["ranks"] = injection.ranks
    if injection.causes == ["congestion"]:
        # Added flows may overfeed other links as well; the model says where this job queues, if it does.
        added = sum(scene.regimes[i].queued - healthy.queued for i, healthy in regimes.items()) / len(regimes)
        queued = added[number] if added[number].max() > HEALTHY else added.sum(axis=0)
        roots = [link for link, amount in enumerate(queued) if amount >= 0.5 * queued.max() > 0]
        roots = sorted({*roots, *_roots_behind_pauses(scene, number, regimes)})
        fault["locations"] = injection.locations + [
            dict(zip(("device", "port"), scene.fabric.ports[link], strict=True)) for link in roots
        ]
    if injection.root is not None and roots == [injection.root]:
        rates = [
            sum(scene.regimes[i].bytes[j, injection.root] / scene.regimes[i].iteration_s(j) for i in regimes)
            for j in range(len(scene.jobs))
        ]
        shares = {
            job.id: rate / sum(rates)
            for j, (job, rate) in enumerate(zip(scene.jobs, rates, strict=True))
            if j != number and rate
        }
        # A job with a sliver of the port's traffic is neither plainly guilty nor plainly innocent.
        if all(share >= 0.12 or share < 0.04 for share in shares.values()):
            fault["aggressors"] = sorted(job for job, share in shares.items() if share >= 0.12)
    return fault
