"""Production settings for random cases, and what it is still fair to expect under them."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from fabriclens.model.causes import NETWORK_CAUSES, traits_of
from fabriclens.simulator.conditions import COARSE_SWITCH_POLL_S, Conditions
from fabriclens.simulator.noise import ASSUMED_MODELS, Replay, fitted_models
from fabriclens.simulator.scene import Scene

# Instant readings are not drawn: real GPUs give no others.
CONDITIONS = [field.name for field in fields(Conditions) if field.name != "instant_readings"]
# These would change nothing for a tenant.
OF_SWITCHES = {"wrong_clocks", "missing_cables", "plain_switches"}
LARGE_SHARE, EVALUATING_SHARE, SPEED_UP_SHARE, REPLAYED_SHARE = 0.3, 0.3, 0.15, 0.4
# A fault counts if it cost this many standard deviations of the job's own noise over as long a time.
CLEAR_DEVIATIONS = 3
# Fewer per-rank timings than this cannot tell a slow rank from an unlucky one.
LEAST_RANK_TIMINGS = 3
# A NIC shows congestion further on if it is paused or notified for this much more of its time.
FELT_SHARE = 0.02


@dataclass(frozen=True)
class Setting:
    seed: int
    conditions: Conditions
    large: bool
    runs: Mapping[str, np.ndarray]

    @property
    def least_duration_s(self):
        return 40 * COARSE_SWITCH_POLL_S * self.conditions.coarse_polls

    def applied_to(self, scene: Scene) -> Scene:
        chance = random.Random(f"jobs {self.seed}")
        jobs = [_noisy(job, scene.duration_s, self.runs, chance) for job in scene.jobs]
        return replace(scene, jobs=jobs, conditions=self.conditions)


def draw_setting(seed: int, runs: Mapping[str, np.ndarray]) -> Setting:
    chance = random.Random(f"setting {seed}")
    while True:
        names = chance.sample(CONDITIONS, chance.randint(2, 3))
        if "tenant" not in names or OF_SWITCHES.isdisjoint(names):
            conditions = Conditions(instant_readings=True, **dict.fromkeys(names, True))
            return Setting(seed, conditions, chance.random() < LARGE_SHARE, runs)


def _noisy(job, duration_s, runs, chance):
    steps = duration_s / (job.compute_s + job.transfer_s)
    noise = chance.choice([*fitted_models(), *ASSUMED_MODELS])
    if runs and chance.random() < REPLAYED_SHARE:
        name = chance.choice(sorted(runs))
        first = chance.randrange(max(1, len(runs[name]) - round(steps)))
        noise = Replay(name, runs[name][first : first + round(steps)])
    return replace(
        job,
        noise=noise,
        evaluate_every=round(chance.uniform(0.1, 0.22) * steps) * (chance.random() < EVALUATING_SHARE),
        evaluate_s=chance.uniform(10, 45),
        faster_at=chance.uniform(0.2, 0.8) * duration_s if chance.random() < SPEED_UP_SHARE else np.inf,
        faster_by=chance.uniform(0.08, 0.25),
    )


def fair_labels(scene, injections, truth):
    """The labels of the jobs that can be judged, and for each other job the reason."""
    fair, unjudged = {}, {}
    by_mechanism = {injection.mechanism: injection for injection in injections}
    for number, job in enumerate(scene.jobs):
        if job.id not in truth:
            continue
        labels = truth[job.id]["faults"]
        faults = [_as_seen(scene, number, by_mechanism[fault["mechanism"]], fault) for fault in labels]
        if not all(_is_above_noise(scene, job, fault) for fault in labels):
            unjudged[job.id] = "within its noise"
        elif not all(faults):
            unjudged[job.id] = "no trace"
        else:
            fair[job.id] = truth[job.id] | {"faults": faults}
    return fair, unjudged


def _seconds(fault):
    return sum(end - start for start, end in fault.get("intervals", ()))


def _is_above_noise(scene, job, fault):
    """Over the fault's whole time, or over one line of the log or one poll if that is longer."""
    if "lost_s" not in fault:
        return True
    iteration_s = job.compute_s + job.transfer_s
    seen_every_s = scene.logs_every(job) * iteration_s
    if job.visibility == "outside":
        seen_every_s = scene.poll_s(scene.fabric.hosts[0])
    steps = max(1, round(max(_seconds(fault), seen_every_s) / iteration_s))
    stretches = job.noise.factors(np.random.default_rng(0), 200 * steps).reshape(200, steps)
    return fault["lost_s"] >= CLEAR_DEVIATIONS * iteration_s * stretches.sum(axis=1).std()


def _as_seen(scene, number, injection, fault):
    """The label, widened to what the records cannot tell apart; None if they hold no trace."""
    job, fabric, [cause] = scene.jobs[number], scene.fabric, fault["causes"]
    if job.faster_at < scene.duration_s:
        # The loss was worked out at the first pace.
        fault = {key: value for key, value in fault.items() if key != "lost_s"}
    if traits_of(cause).symptom:
        timings = (_seconds(fault) - fault.get("lost_s", 0)) / (job.compute_s + job.transfer_s)
        return fault if timings / scene.logs_every(job) >= LEAST_RANK_TIMINGS else None
    if cause not in NETWORK_CAUSES:
        return fault
    places = [(place["device"], place["port"]) for place in fault["locations"]]
    roots = [fabric.ports.index(place) for place in places if place in fabric.ports]
    unpolled = scene.conditions.tenant or (
        scene.conditions.plain_switches and cause in ("congestion", "pfc_storm")
    )
    hidden = unpolled and not any(map(fabric.on_host, roots))
    if not hidden and scene.uncharted_ports.isdisjoint(roots):
        return fault
    fault = {key: value for key, value in fault.items() if key != "aggressors"} | {"or_without_port": True}
    if not hidden:
        return fault
    # The NIC at a hidden port's other end is the nearest that anyone can get.
    nics = [fabric.ports[fabric.peer(root)] for root in roots if fabric.on_host(fabric.peer(root))]
    fault["locations"] = fault["locations"] + [{"device": host, "port": port} for host, port in nics]
    if cause == "link_errors":
        return fault  # The senders count what they resend.
    if not _nics_feel_it(scene, number, injection, fault):
        return None
    # To a NIC, a dead, slow or pausing link further on is back-pressure like any other.
    return fault | {"causes": sorted({cause, "congestion"})}


def _nics_feel_it(scene, number, injection, fault):
    start, end = max(fault["intervals"], key=lambda span: span[1] - span[0])
    time = (start + end) / 2 - scene.epoch
    hurt, healthy = scene.regime_at(time), injection.regime_without(scene, time)
    nics = [flow.path[0] for flow in scene.flows if flow.job == number]
    added = hurt.held - healthy.held
    if scene.fabric.design.technology == "dcqcn":
        added = np.maximum(added, hurt.notified - healthy.notified)
    return added[nics].max() >= FELT_SHARE
