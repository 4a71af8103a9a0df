"""Reduce samples to time bins in ClickHouse, so that Python gets small arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.arrays import Floats, Ints
from fabriclens.model.records import ROLLED_UP
from fabriclens.model.times import MICROS, to_micros
from fabriclens.store.digests import Digest, mean_of_means, of_digests
from fabriclens.store.engines.base import Engine
from fabriclens.store.glitches import without_glitches
from fabriclens.store.measures import GPUS, HOSTS, PORTS, SampleTable
from fabriclens.store.schema import BUCKET, BUCKET_S, BUCKET_US

# How far after a window a sample may be stamped and still describe it.
MAX_INTERVAL_S = 300
PORT_MEASURES = PORTS.means
# The median of a few devices is that of all.
MAX_DEVICES = 16
# A window's last hour tells how often its ports were polled.
INTERVAL_LOOK_S = 3600


@dataclass(frozen=True)
class Bins:
    """Time bins of any width, each a whole number of slots."""

    origin: float
    slot_s: float
    slot_edges: Ints
    digested: tuple[Digest, ...] = ()
    """Buckets that are read from their digests. Never the first or last, and never split by a bin."""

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
    respread: frozenset[int] = frozenset()
    """The series of cached counters, which were smoothed. A cable's other end tells its traffic better."""

    @classmethod
    def of_rows(cls, rows: pa.Table, source: Ints, values: Mapping[str, Floats]) -> "Readings":
        start, end = floats(rows["first"]) / MICROS, floats(rows["last"]) / MICROS
        return cls(rows["series"].to_numpy(), source, start, end, floats(rows["samples"]), values)


def within(start: float, end: float) -> str:
    """SQL for samples stamped in a window, in the terms of the sort key."""
    first, last = to_micros(start), to_micros(end)
    return (
        f"cluster = {{cluster}} AND {BUCKET} BETWEEN {first // BUCKET_US} AND {last // BUCKET_US} "
        f"AND ts BETWEEN {first} AND {last}"
    )


def sound_within(engine: Engine, table: str, start: float, end: float) -> str:
    """The same without glitches, for every query that reads a counter."""
    return f"{within(start, end)} AND {without_glitches(engine, table, start, end)}"


def floats(column: pa.ChunkedArray) -> Floats:
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    return values


def name_table(columns: Sequence[str], names: Sequence[tuple[str, ...]]) -> pa.Table:
    return pa.table({c: pa.array([name[i] for name in names], pa.string()) for i, c in enumerate(columns)})


def clock_table(devices: Iterable[str], ahead_s: Mapping[str, float]) -> pa.Table:
    """To join with the samples of these devices: `ts - ahead` is then the true time."""
    names = sorted(set(devices))
    ahead = pa.array([to_micros(ahead_s.get(name, 0)) for name in names], pa.int64())
    return pa.table({"device": pa.array(names, pa.string()), "ahead": ahead})


def as_stamped(start: float, end: float, ahead_s: Mapping[str, float]) -> tuple[float, float]:
    """The times that these clocks may give to a window."""
    return max(0, start + min([0, *ahead_s.values()])), end + max([0, *ahead_s.values()])


def read_ports(
    engine: Engine,
    cluster: str,
    ports: Sequence[tuple[str, str]],
    bins: Bins,
    measures: Sequence[str],
    ahead_s: Mapping[str, float] | None = None,
) -> Readings:
    """Counters come as amounts per second. `ahead_s` has the devices whose clocks are to be put right."""
    return _binned(engine, cluster, PORTS, ports, bins, measures, ahead_s or {}, MAX_INTERVAL_S)


def read_gpus(engine: Engine, cluster: str, gpus: Sequence[tuple[str, str]], bins: Bins) -> Readings:
    return _binned(engine, cluster, GPUS, gpus, bins, list(GPUS.means), {})


def read_hosts(engine: Engine, cluster: str, hosts: Sequence[tuple[str, str]], bins: Bins) -> Readings:
    """`hosts` holds (host, job); an empty job stands for the whole host."""
    return _binned(engine, cluster, HOSTS, hosts, bins, list(HOSTS.means), {})


def _from_samples(
    engine: Engine,
    measured: SampleTable,
    bins: Bins,
    measures: Sequence[str],
    ahead_s: Mapping[str, float],
    late_s: float,
) -> str:
    key, began = ", ".join(measured.key), measured.began
    start, end = as_stamped(bins.origin, bins.end, ahead_s)
    where = sound_within(engine, measured.table, start, end + late_s)
    if late_s:
        where += f" AND {began} < {to_micros(end)}"
    if bins.digested:
        buckets = range(int(start // BUCKET_S), int((end + late_s) // BUCKET_S) + 1)
        sampled = sorted(set(buckets) - {digest.bucket for digest in bins.digested})
        where += f" AND {BUCKET} IN ({', '.join(map(str, sampled))})"
    rows = f"{measured.table} FINAL WHERE {where} AND ({key}) GLOBAL IN (SELECT {key} FROM {{names}})"
    middle = f"intDiv(ts + {began}, 2)"
    if ahead_s:
        middle += " - ahead"
        rows = (
            f"(SELECT * FROM {rows}) AS stamped GLOBAL ALL INNER JOIN {{clocks}} AS clocks USING device "
            f"WHERE ts - ahead >= {to_micros(bins.origin)} AND {began} - ahead < {to_micros(bins.end)}"
        )
    return (
        f"SELECT {key}, source, min(began) AS first, max(ts) AS last, count() AS samples, "
        f"{', '.join(f'{measured.means[name]} AS mean_{name}' for name in measures)} "
        f"FROM (SELECT *, {began} AS began, {bins.slot_of(middle)} AS slot FROM {rows}) AS picked "
        f"GLOBAL ALL INNER JOIN {{slots}} AS slots USING slot GROUP BY {key}, source, bin"
    )


def _from_digests(measured: SampleTable, where: str, bins: Bins, measures: Sequence[str]) -> str:
    key, middle = ", ".join(measured.key), f"bucket * {BUCKET_US} + {BUCKET_US // 2}"
    return (
        f"SELECT {key}, source, min(began_at) AS first, max(ended_at) AS last, sum(readings) AS samples, "
        f"{', '.join(f'{mean_of_means(name)} AS mean_{name}' for name in measures)} "
        f"FROM (SELECT *, {bins.slot_of(middle)} AS slot "
        f"FROM {measured.digests} FINAL WHERE {where} "
        f"AND ({key}) GLOBAL IN (SELECT {key} FROM {{names}})) AS picked "
        f"GLOBAL ALL INNER JOIN {{slots}} AS slots USING slot GROUP BY {key}, source, bin"
    )


def _binned(
    engine: Engine,
    cluster: str,
    measured: SampleTable,
    series: Sequence[tuple[str, str]],
    bins: Bins,
    measures: Sequence[str],
    ahead_s: Mapping[str, float],
    late_s: float = 0,
) -> Readings:
    names = name_table(measured.key, series)
    given = {"cluster": cluster, "names": names, "slots": bins.slots()}
    clocks = {"clocks": clock_table((device for device, _ in series), ahead_s)} if ahead_s else {}
    rows = engine.query(_from_samples(engine, measured, bins, measures, ahead_s, late_s), given | clocks)
    if bins.digested:
        where, buckets = of_digests(bins.digested)
        coarse = engine.query(_from_digests(measured, where, bins, measures), given | {"digests": buckets})
        rows = pa.concat_tables([rows, coarse], promote_options="permissive")
    rows = rows.join(names.append_column("series", pa.array(np.arange(names.num_rows))), names.column_names)
    rows = rows.sort_by([("series", "ascending"), ("source", "ascending"), ("last", "ascending")])
    source = pc.index_in(rows["source"], pc.unique(rows["source"]).sort()).to_numpy().astype(np.int64)
    stamped = Readings.of_rows(rows, source, {name: floats(rows[f"mean_{name}"]) for name in measures})
    ahead = np.array([ahead_s.get(device, 0) for device, _ in series])[stamped.series]
    return replace(stamped, start=stamped.start - ahead, end=stamped.end - ahead)


def read_rolled_until(
    engine: Engine, cluster: str, hosts: Sequence[str], start: float, end: float
) -> float | None:
    """The last time in a window for which these hosts' ports have a rollup."""
    rolled_up = f"{within(start, end)} AND source LIKE '%{ROLLED_UP}'"
    last = _of_devices(engine, cluster, hosts, "max(ts)", rolled_up)
    return None if last is None else last / MICROS


def read_interval(
    engine: Engine, cluster: str, devices: Sequence[str], start: float, end: float
) -> float | None:
    """How often these devices' ports were polled."""
    some = devices[:: -(-len(devices) // MAX_DEVICES)] if devices else devices
    median, lately = "quantileExact(0.5)(interval_s)", within(max(start, end - INTERVAL_LOOK_S), end)
    found = _of_devices(engine, cluster, some, median, lately)
    return _of_devices(engine, cluster, devices, median, lately) if not found and some != devices else found


def _of_devices(engine: Engine, cluster: str, devices: Sequence[str], sql: str, where: str) -> float | None:
    """One figure of their port samples, if they have any."""
    rows = engine.query(
        f"SELECT count() AS samples, {sql} AS figure FROM port_samples WHERE {where} "
        "AND device GLOBAL IN (SELECT device FROM {names})",
        {"cluster": cluster, "names": name_table(("device",), [(device,) for device in devices])},
    ).to_pylist()
    return float(rows[0]["figure"]) if rows and rows[0]["samples"] else None
