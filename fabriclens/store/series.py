"""Reduce samples to time bins in ClickHouse, so that Python gets small arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fabriclens.model.records import ROLLED_UP
from fabriclens.model.times import MICROS, to_micros
from fabriclens.store.engine import Engine, Parameters
from fabriclens.store.schema import BUCKET, BUCKET_US

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# How far after a window a sample may be stamped and still describe it.
LONGEST_INTERVAL_S = 300
_GAUGES = {name: f"avg({name})" for name in ("gbps", "pcie_gbps", "queue_max_bytes", "mtu", "pfc_mask")}
_GAUGES["peak_tx_gbps"] = "max(peak_tx_gbps)"
_RATES = (
    "tx_bytes rx_bytes tx_packets rx_packets ecn_marked pause_sent_s pause_sent_frames pause_received_s "
    "pause_received_frames xmit_wait tx_discards rx_discards rx_errors link_downs cnp_received retransmits "
    "cnp_ignored unpaused_bytes"
)
PORT_MEASURES = _GAUGES | {
    name: f"sum({name}) / sumIf(interval_s, isNotNull({name}))" for name in _RATES.split()
}
# NVML's reasons: thermal slowdown (software, hardware); hardware slowdown and the power brake.
GPU_MEASURES = {
    "utilization": "avg(utilization)",
    "sm_clock_mhz": "avg(sm_clock_mhz)",
    "temperature_c": "avg(temperature_c)",
    "pcie_gbps": "avg(pcie_gbps)",
    "too_hot": "avg(bitAnd(clock_reasons, 96) != 0)",
    "braked": "avg(bitAnd(clock_reasons, 136) != 0)",
}
HOST_MEASURES = {
    name: f"avg({name})" for name in ("cpu_pressure", "io_pressure", "storage_requests", "storage_latency_s")
}


@dataclass(frozen=True)
class Bins:
    """Time bins of any width, each a whole number of slots."""

    origin: float
    slot_s: float
    slot_edges: Ints

    @property
    def end(self) -> float:
        return self.origin + self.slot_s * int(self.slot_edges[-1])

    def slot_of(self, micros: str) -> str:
        """SQL for the slot of a time; one slot before and one after take what lies outside."""
        slot = f"toInt64(floor(({micros} - {to_micros(self.origin)}) / {self.slot_s * MICROS}))"
        return f"least(greatest({slot}, toInt64(-1)), toInt64({int(self.slot_edges[-1])}))"

    def slots(self) -> pa.Table:
        slot = np.arange(-1, self.slot_edges[-1] + 1)
        return pa.table({"slot": slot, "bin": np.searchsorted(self.slot_edges, slot, side="right")})


@dataclass(frozen=True)
class Readings:
    """One row per series, source and bin: the mean of each measure, and the time that it covers."""

    series: Ints
    source: Ints
    start: Floats
    end: Floats
    samples: Floats
    values: Mapping[str, Floats]


def within(start: float, end: float) -> str:
    """SQL for samples stamped in a window, in the terms of the sort key."""
    first, last = to_micros(start), to_micros(end)
    return (
        f"cluster = {{cluster}} AND {BUCKET} BETWEEN {first // BUCKET_US} AND {last // BUCKET_US} "
        f"AND ts BETWEEN {first} AND {last}"
    )


def floats(column: pa.ChunkedArray) -> Floats:
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    return values


def name_table(columns: Sequence[str], names: Sequence[tuple[str, ...]]) -> pa.Table:
    return pa.table({c: pa.array([name[i] for name in names], pa.string()) for i, c in enumerate(columns)})


def read_ports(
    engine: Engine, cluster: str, ports: Sequence[tuple[str, str]], bins: Bins, measures: Sequence[str]
) -> Readings:
    """Counters come as amounts per second."""
    began = f"(ts - toInt64(interval_s * {MICROS}))"
    return _binned(
        engine,
        "port_samples",
        name_table(("device", "port"), ports),
        {name: PORT_MEASURES[name] for name in measures},
        bins,
        f"{within(bins.origin, bins.end + LONGEST_INTERVAL_S)} AND {began} < {to_micros(bins.end)}",
        {"cluster": cluster},
        began=began,
    )


def read_gpus(engine: Engine, cluster: str, gpus: Sequence[tuple[str, str]], bins: Bins) -> Readings:
    names = name_table(("host", "gpu"), gpus)
    where = within(bins.origin, bins.end)
    return _binned(engine, "gpu_samples", names, GPU_MEASURES, bins, where, {"cluster": cluster})


def read_hosts(engine: Engine, cluster: str, hosts: Sequence[tuple[str, str]], bins: Bins) -> Readings:
    """`hosts` holds (host, job); an empty job stands for the whole host."""
    names = name_table(("host", "job"), hosts)
    where = within(bins.origin, bins.end)
    return _binned(engine, "host_samples", names, HOST_MEASURES, bins, where, {"cluster": cluster})


def _binned(
    engine: Engine,
    table: str,
    names: pa.Table,
    measures: Mapping[str, str],
    bins: Bins,
    where: str,
    parameters: Parameters,
    began: str = "ts",
) -> Readings:
    key = ", ".join(names.column_names)
    rows = engine.query(
        f"SELECT {key}, source, min(began) AS first, max(ts) AS last, count() AS samples, "
        f"{', '.join(f'{sql} AS mean_{name}' for name, sql in measures.items())} "
        f"FROM (SELECT *, {began} AS began, {bins.slot_of(f'intDiv(ts + {began}, 2)')} AS slot "
        f"FROM {table} FINAL WHERE {where} AND ({key}) GLOBAL IN (SELECT {key} FROM {{names}})) AS picked "
        f"GLOBAL ALL INNER JOIN {{slots}} AS slots USING slot GROUP BY {key}, source, bin",
        {**parameters, "names": names, "slots": bins.slots()},
    )
    rows = rows.join(names.append_column("series", pa.array(np.arange(names.num_rows))), names.column_names)
    rows = rows.sort_by([("series", "ascending"), ("source", "ascending"), ("last", "ascending")])
    sources = pc.unique(rows["source"]).sort()
    return Readings(
        series=rows["series"].to_numpy(),
        source=pc.index_in(rows["source"], sources).to_numpy().astype(np.int64),
        start=floats(rows["first"]) / MICROS,
        end=floats(rows["last"]) / MICROS,
        samples=floats(rows["samples"]),
        values={name: floats(rows[f"mean_{name}"]) for name in measures},
    )


def read_rolled_until(
    engine: Engine, cluster: str, hosts: Sequence[str], start: float, end: float
) -> float | None:
    """The last time in a window for which these hosts' ports have a rollup."""
    rows = engine.query(
        f"SELECT count() AS samples, max(ts) AS last FROM port_samples WHERE {within(start, end)} "
        f"AND device GLOBAL IN (SELECT device FROM {{names}}) AND source LIKE '%{ROLLED_UP}'",
        {"cluster": cluster, "names": name_table(("device",), [(host,) for host in hosts])},
    ).to_pylist()
    return rows[0]["last"] / MICROS if rows and rows[0]["samples"] else None


def read_interval(
    engine: Engine, cluster: str, devices: Sequence[str], start: float, end: float
) -> float | None:
    """How often these devices' ports were polled, judged from the window's last hour."""
    rows = engine.query(
        f"SELECT count() AS samples, quantileExact(0.5)(interval_s) AS typical FROM port_samples "
        f"WHERE {within(max(start, end - 3600), end)} AND device GLOBAL IN (SELECT device FROM {{names}})",
        {"cluster": cluster, "names": name_table(("device",), [(device,) for device in devices])},
    ).to_pylist()
    return float(rows[0]["typical"]) if rows and rows[0]["samples"] else None
