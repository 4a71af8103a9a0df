"""A scene's GPU and host samples."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fabriclens.arrays import Floats
from fabriclens.simulator.conditions import pressure_bursts
from fabriclens.simulator.polls import Columns, Polls, share_inside, stacked
from fabriclens.simulator.scene import Scene

BUSY_MHZ, IDLE_MHZ = 1755, 345
BOOST_MHZ = 1980
# NVML's clock reasons.
IDLE, POWER_CAP, THERMAL = 0x1, 0x4, 0x48
# NVML measures utilization over about this long.
INSTANT_S = 0.2


def sample(scene: Scene, polls: Polls) -> Iterator[tuple[str, Columns]]:
    gpus, hosts = [], []
    for host, name in enumerate(scene.fabric.hosts):
        edges, chance = polls.edges(name), polls.chance
        size, kept = len(edges) - 1, polls.arrives(len(edges) - 1) & polls.answers(name)
        timelines = [
            t for job, t in zip(scene.jobs, scene.timelines, strict=True) if host in job.hosts and job.gpus
        ]
        writing = share_inside(edges, (span for timeline in timelines for span in timeline.checkpoints))
        working = share_inside(edges, (span for timeline in timelines for span in timeline.working)) - writing
        cpu, io = np.abs(chance.normal(0.012, 0.008, (2, size)))
        io += 0.45 * writing
        if scene.conditions.busy_hosts:
            cpu += pressure_bursts(edges, scene.chance_of(f"CPUs of {name}"))
            io += pressure_bursts(edges, scene.chance_of(f"disks of {name}"))
        # What a reading of a moment sees is the last instant before the poll.
        instants = np.column_stack([edges[1:] - INSTANT_S, edges[1:]]).ravel()
        if scene.conditions.instant_readings:
            working = share_inside(instants, (span for t in timelines for span in t.working))[::2]
            working -= share_inside(instants, (span for t in timelines for span in t.checkpoints))[::2]
        for fault in scene.faults:
            present = share_inside(edges, fault.spans) * chance.normal(1, 0.08, size)
            cpu, io = cpu + fault.cpu_wait.get(host, 0) * present, io + fault.io_wait.get(host, 0) * present
        stamp = {"ts": edges[1:][kept] + polls.offset[name], "host": name}
        hosts.append(
            stamp
            | {"cpu_pressure": cpu.clip(0, 1)[kept].round(3), "io_pressure": io.clip(0, 1)[kept].round(3)}
        )
        for gpu in range(scene.fabric.design.gpus):
            busy, clock, reported = working.copy(), np.ones(size), kept.copy()
            for fault in scene.faults:
                now = np.array([fault.active_at(time) for time in edges[1:]])
                clock[now] *= fault.clock.get((host, gpu), 1)
                if math.isinf(fault.work.get((host, gpu), 1)):
                    busy *= 1 - share_inside(edges, fault.spans)
                reported &= ~(now & (fault.lost_gpu == (host, gpu)))
            idle = busy < 0.3
            columns = {
                "ts": edges[1:] + polls.offset[name],
                "utilization": (busy * chance.uniform(0.97, 1, size)).clip(0, 1).round(2),
                "sm_clock_mhz": np.where(
                    idle, IDLE_MHZ, np.rint(BUSY_MHZ * clock / 15 + chance.integers(-1, 2, size)) * 15
                ),
                "temperature_c": np.where(idle, 35, np.where(clock < 0.95, 88, 61))
                + chance.integers(-2, 3, size),
                "clock_reasons": np.where(idle, IDLE, np.where(clock < 1, THERMAL, POWER_CAP)),
            }
            if scene.conditions.instant_readings:
                sending = sum(
                    (np.diff(np.interp(instants, *t.curve))[::2] for t in timelines), np.zeros(size)
                )
                columns |= _instant_readings(
                    columns, clock, sending > 0, scene.chance_of(f"{name} GPU {gpu}")
                )
            gpus.append(
                {"host": name, "gpu": str(gpu)}
                | {column: values[reported] for column, values in columns.items()}
            )
    yield "gpu_samples", stacked(gpus)
    yield "host_samples", stacked(hosts)


def _instant_readings(
    steady: Columns, clock: Floats, sending: NDArray[np.bool_], chance: np.random.Generator
) -> Columns:
    """Heavy kernels hit the power cap, each chip at a clock of its own; light ones boost."""
    size, idle = len(clock), steady["sm_clock_mhz"] == IDLE_MHZ
    capped = BUSY_MHZ * chance.uniform(0.9, 1) * (1 - chance.gamma(2, 0.035, size)).clip(min=0.6)
    boosts = chance.random(size) < np.where(sending, 0.7, 0.05)
    megahertz = np.rint(np.where(boosts, BOOST_MHZ, capped) * clock / 15) * 15
    between_kernels = np.where(chance.random(size) < 0.12, chance.random(size), 1)
    return {
        "utilization": (steady["utilization"] * between_kernels).round(2),
        "sm_clock_mhz": np.where(idle, IDLE_MHZ, megahertz),
        "clock_reasons": np.where(
            boosts & (steady["clock_reasons"] == POWER_CAP), 0, steady["clock_reasons"]
        ),
    }
