"""Read the recent state of hosts' ports and GPUs, for the health checks."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabriclens.model.events import Event
from fabriclens.model.records import BUSY_GPU_SHARE, GPU_SAMPLES
from fabriclens.model.times import MICROS
from fabriclens.store.engines.base import Engine
from fabriclens.store.measures import GPU_FLAGS, GPUS
from fabriclens.store.queries.series import name_table, sound_within, within

LINKS_DOWN_FOR_S = 180  # Links are also down while they are trained after a reset.
_ANSWERED = " OR ".join(f"isNotNull({it.name})" for it in GPU_SAMPLES.own_columns if not it.required)


@dataclass(frozen=True)
class LastPort:
    device: str
    port: str
    ts: float
    interval_s: float
    gbps: float | None
    pcie_gbps: float | None


@dataclass(frozen=True)
class RecentGpu:
    host: str
    gpu: str
    ts: float
    interval_s: float
    busy_samples: int
    """The clock, the shares and the PCIe speed are of these alone."""
    clock_mhz: float | None
    hot_share: float | None
    braked_share: float | None
    pcie_gbps: float | None
    ecc_at: float | None
    power_brake_share: float | None
    """Of all its samples, idle or not."""
    nvlinks_up: int | None
    """The most of late."""


def read_last_ports(
    engine: Engine, cluster: str, devices: Sequence[str], start: float, end: float
) -> list[LastPort]:
    """Oldest first."""
    rows = engine.query(
        "SELECT device, port, max(ts) AS last, argMax(interval_s, ts) AS every, argMax(gbps, ts) AS speed, "
        f"argMax(pcie_gbps, ts) AS bus FROM port_samples WHERE {within(start, end)} "
        "AND device GLOBAL IN (SELECT device FROM {names}) GROUP BY device, port ORDER BY last",
        {"cluster": cluster, "names": name_table(("device",), [(device,) for device in devices])},
    )
    return [
        LastPort(row["device"], row["port"], row["last"] / MICROS, row["every"], row["speed"], row["bus"])
        for row in rows.to_pylist()
    ]


def read_recent_gpus(engine: Engine, cluster: str, start: float, end: float) -> list[RecentGpu]:
    """Oldest first."""
    clock, where = GPUS.lows["sm_clock_mhz"], sound_within(engine, GPUS.table, start, end)
    flags = {name: f"avg(if(isNull({clock}), NULL, {sql}))" for name, sql in GPU_FLAGS.items()}
    rows = engine.query(
        f"SELECT host, gpu, min(ts) AS first, max(ts) AS last, count() AS samples, count({clock}) AS busy, "
        f"avg({clock}) AS clock, {flags['too_hot']} AS hot, {flags['braked']} AS braked, "
        f"max(if(ifNull(utilization, 0) >= {BUSY_GPU_SHARE}, pcie_gbps, NULL)) AS bus, "
        "maxIf(ts, ifNull(ecc_errors, 0) > 0) AS ecc, avg(bitAnd(clock_reasons, 128) != 0) AS brake, "
        f"max(if(ts >= {round((end - LINKS_DOWN_FOR_S) * MICROS)}, nvlinks_up, NULL)) AS links "
        f"FROM gpu_samples WHERE {where} AND ({_ANSWERED}) GROUP BY host, gpu ORDER BY last",
        {"cluster": cluster},
    )
    return [
        RecentGpu(
            *(row["host"], row["gpu"], row["last"] / MICROS),
            (row["last"] - row["first"]) / MICROS / max(1, row["samples"] - 1),
            *(row["busy"], row["clock"], row["hot"], row["braked"], row["bus"]),
            ecc_at=row["ecc"] / MICROS or None,
            power_brake_share=row["brake"],
            nvlinks_up=row["links"],
        )
        for row in rows.to_pylist()
    ]


def read_gpu_events(engine: Engine, cluster: str, start: float, end: float) -> list[Event]:
    """The last of each code and wording on each GPU, oldest first."""
    rows = engine.query(
        "SELECT max(ts) AS last, device, kind, component, code, argMax(text, ts) AS said FROM events "
        f"WHERE {within(start, end)} AND kind IN ('xid', 'gpu_fault', 'host_error') "
        "GROUP BY device, kind, component, code, replaceRegexpAll(ifNull(text, ''), '[0-9]\\\\w*', '') "
        "ORDER BY last, code",
        {"cluster": cluster},
    )
    return [Event(last / MICROS, *rest) for last, *rest in (row.values() for row in rows.to_pylist())]
