"""A simulated cluster through time."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.simulator import conditions
from fabriclens.simulator.conditions import Conditions
from fabriclens.simulator.contention import Regime, solve
from fabriclens.simulator.fabrics import SimFabric
from fabriclens.simulator.faults import Fault, Span
from fabriclens.simulator.jobs import Flow, SimJob, make_flows

START_UP_S, STEP_GAP_S = 14, 4
WARM_UP = (2.2, 1.5, 1.25, 1.1)
# However lucky an iteration is, this share of its computing remains.
LEAST_COMPUTE_SHARE = 0.2


@dataclass(frozen=True)
class Polling:
    interval_s: float = 10
    switch_interval_s: float = 10
    skew_s: float = 0
    """Each device's clock is off by up to this much."""
    lost_share: float = 0
    flow_samples: bool = False
    routes: bool = False
    pause_frames_only: bool = False
    labels: bool = True
    """Whether `ports` names each port's network."""


@dataclass
class Timeline:
    """What one job did."""

    iterations: list[tuple[str, int, float, float, int]] = field(default_factory=list)
    """(step, number, start, end, regime)"""
    computed_s: list[float] = field(default_factory=list)
    """For each iteration, how long its slowest rank computed."""
    working: list[Span] = field(default_factory=list)
    checkpoints: list[Span] = field(default_factory=list)
    evaluations: list[Span] = field(default_factory=list)
    times: list[float] = field(default_factory=lambda: [-1e9])
    transfers: list[float] = field(default_factory=lambda: [0.0])
    """How many iterations' data had been sent by each of `times`."""

    @cached_property
    def curve(self) -> tuple[Floats, Floats]:
        return np.array(self.times), np.array(self.transfers)


@dataclass
class Scene:
    """Times are seconds from the start of the recording; `epoch` is that start in Unix time."""

    fabric: SimFabric
    jobs: Sequence[SimJob]
    faults: Sequence[Fault] = ()
    duration_s: float = 1200
    polling: Polling = field(default_factory=Polling)
    seed: int = 0
    epoch: float = 1_780_000_000
    jitter: float = 0.012
    conditions: Conditions = field(default_factory=Conditions)

    def chance_of(self, subject: str) -> np.random.Generator:
        """A stream of its own for each subject, so that turning one on leaves the others as they were."""
        return np.random.default_rng([self.seed, *subject.encode()])

    def poll_s(self, device: str) -> float:
        coarse = self.conditions.coarse_polls
        if device in self.fabric.hosts:
            return max(self.polling.interval_s, conditions.COARSE_HOST_POLL_S * coarse)
        return max(self.polling.switch_interval_s, conditions.COARSE_SWITCH_POLL_S * coarse)

    def clock_error_s(self, device: str) -> float:
        """Besides the polling's skew."""
        if not self.conditions.wrong_clocks or device in self.fabric.hosts:
            return 0
        chance = self.chance_of(f"clock of {device}")
        error = chance.choice((-1, 1)) * chance.uniform(*conditions.WRONG_CLOCK_S)
        return float(error) if chance.random() < conditions.WRONG_CLOCK_SHARE else 0

    def logs_every(self, job: SimJob) -> int:
        if not self.conditions.sparse_logs:
            return 1
        return int(self.chance_of(f"log of {job.id}").choice(conditions.LOG_EVERY_STEPS))

    @cached_property
    def uncharted_ports(self) -> set[int]:
        """Both ends of each cable that the cabling lacks."""
        share = conditions.MISSING_CABLE_SHARE * self.conditions.missing_cables
        missing = self.chance_of("cables").random(len(self.fabric.ports) // 2) < share
        return set(np.flatnonzero(missing.repeat(2)).tolist())

    @cached_property
    def flows(self) -> list[Flow]:
        return make_flows(self.fabric, self.jobs, random.Random(self.seed))

    @cached_property
    def changes(self) -> list[float]:
        """The borders of the regimes."""
        spans = [span for job in self.jobs for span in ((job.start, job.end), *job.active)]
        spans += [span for fault in self.faults for span in fault.spans]
        inside = sorted({time for span in spans for time in span if 0 < time < self.duration_s})
        return [0, *inside, self.duration_s]

    @cached_property
    def regimes(self) -> list[Regime]:
        return [self.regime_at((start + end) / 2) for start, end in itertools.pairwise(self.changes)]

    def regime_at(self, time: float, without: Fault | None = None) -> Regime:
        faults = [fault for fault in self.faults if fault.active_at(time) and fault is not without]
        return solve(self.fabric, self.jobs, self.flows, faults, time)

    def steps(self, job: SimJob) -> list[tuple[str, float, float]]:
        if job.second_step_at is None:
            return [("0", job.start, job.end)]
        return [("0", job.start, job.second_step_at - STEP_GAP_S), ("1", job.second_step_at, job.end)]

    @cached_property
    def timelines(self) -> list[Timeline]:
        return [self._timeline(number, job) for number, job in enumerate(self.jobs)]

    def _timeline(self, number: int, job: SimJob) -> Timeline:
        chance, timeline = random.Random(f"{self.seed} {job.id}"), Timeline()
        compute = np.array([r.compute_s[number].max() * r.roving[number] for r in self.regimes])
        transfer = np.array([r.transfer_s[number] for r in self.regimes])
        factors = self._pace_factors(job, chance)
        for step, start, end in self.steps(job):
            # A job that began before the recording is in full swing.
            count = 0 if start >= 0 else chance.randrange(50, 500)
            began = start + START_UP_S * job.gpus if start >= 0 else -chance.uniform(0, job.compute_s)
            for first, last in job.active or [(began, end)]:
                time, stop = max(first, began), min(last, end, self.duration_s)
                timeline.working.append((time, stop))
                while time < stop:
                    pace = WARM_UP[count] if count < len(WARM_UP) and job.gpus else 1
                    saved = job.faster_by * (1 + job.transfer_s / job.compute_s) * (time >= job.faster_at)
                    work = max(pace * next(factors) - saved, LEAST_COMPUTE_SHARE)
                    done = self._advance(time, compute, work, stop)
                    computed_s = done - time
                    if job.evaluate_every and count and count % job.evaluate_every == 0:
                        evaluated = done + job.evaluate_s * chance.uniform(0.9, 1.1)
                        timeline.evaluations.append((done, evaluated))
                        done = evaluated
                    if job.checkpoint_every and count and count % job.checkpoint_every == 0:
                        written = done + job.checkpoint_s * chance.uniform(0.9, 1.1)
                        timeline.checkpoints.append((done, written))
                        done = written
                    done = self._advance(done, transfer, 1, stop, timeline)
                    if done < stop:
                        timeline.iterations.append(
                            (step, count, time, done, self._regime_number((time + done) / 2))
                        )
                        timeline.computed_s.append(computed_s)
                    time, count = done, count + 1
        return timeline

    def _pace_factors(self, job: SimJob, chance: random.Random) -> Iterator[float]:
        """Each iteration's computing against the usual."""
        if job.noise is None:
            return (1 + abs(chance.gauss(0, self.jitter)) for _ in itertools.count())
        iteration_s = job.compute_s + job.transfer_s
        steps = math.ceil(2 * self.duration_s / iteration_s)
        whole = job.noise.factors(self.chance_of(f"pace of {job.id}"), steps)
        return itertools.cycle((1 + (whole - 1) * iteration_s / job.compute_s).tolist())

    def _regime_number(self, time: float) -> int:
        return min(max(bisect.bisect_right(self.changes, time) - 1, 0), len(self.regimes) - 1)

    def _advance(
        self, time: float, seconds: Floats, work: float, stop: float, sending: Timeline | None = None
    ) -> float:
        """When an amount of work is done, at each regime's own pace."""
        if sending and time < stop:
            sending.times.append(time)
            sending.transfers.append(sending.transfers[-1])
        while work > 1e-9 and time < stop:
            regime = self._regime_number(time)
            length, until = float(seconds[regime]), min(self.changes[regime + 1], stop)
            did = work if length == 0 else 0 if math.isinf(length) else min(work, (until - time) / length)
            time, work = until if did < work else time + did * length, work - did
            if sending:
                sending.times.append(time)
                sending.transfers.append(sending.transfers[-1] + did)
        return time
