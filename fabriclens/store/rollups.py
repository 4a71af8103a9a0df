"""What a quarter of an hour of samples becomes once it is old.

A rollup is a sample of the same kind, under its source's name and ROLLED_UP. So it is read, exported
and imported as any other, and a verdict takes one source or the other, never the sum.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fabriclens.model.records import ROLLED_UP, Kind, Type
from fabriclens.model.times import MICROS
from fabriclens.store.schema import BUCKET

_MINUTE = f"intDiv(ts, {60 * MICROS})"
_RENAMED = f"concat(source, '{ROLLED_UP}')"
_IS_ROLLED = f"source LIKE '%{ROLLED_UP}'"


@dataclass(frozen=True)
class _Merged:
    """One row per series and minute. Amounts are added and other numbers averaged, but for `special`."""

    series: tuple[str, ...]
    special: Mapping[str, str]


@dataclass(frozen=True)
class _Thinned:
    """Keeps the rows that fit `kept`, and each series' last."""

    series: tuple[str, ...]
    kept: str


def _scaled(counter: str) -> str:
    """Traffic that some samples left out must not read as a slowdown."""
    known_s = f"greatest(sumIf(interval_s, isNotNull({counter})), 1e-9)"
    return f"toInt64(round(sum({counter}) * (sum(interval_s) / {known_s})))"


ROLLUPS: Mapping[str, _Merged | _Thinned] = {
    "port_samples": _Merged(
        ("device", "port"),
        {name: f"sum({name})" for name in ("interval_s", "pause_sent_s", "pause_received_s")}
        | {name: _scaled(name) for name in ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets")}
        | {
            "queue_max_bytes": "max(queue_max_bytes)",
            "peak_tx_gbps": "max(tx_bytes / interval_s) / 125e6",
            "peak_rx_gbps": "max(rx_bytes / interval_s) / 125e6",
            "peak_ecn_per_s": "max(ecn_marked / interval_s)",
            "peak_pause_share": "max(pause_sent_s / interval_s)",
        },
    ),
    "gpu_samples": _Merged(
        ("host", "gpu"),
        {
            "temperature_c": "max(temperature_c)",
            "clock_reasons": "toInt64(groupBitOr(toUInt64(clock_reasons)))",
            "nvlinks_up": "min(nvlinks_up)",
            "lowest_sm_clock_mhz": "min(sm_clock_mhz)",
        },
    ),
    "host_samples": _Merged(
        ("host", "job"), {"peak_cpu_pressure": "max(cpu_pressure)", "peak_io_pressure": "max(io_pressure)"}
    ),
    "qp_samples": _Merged(("host", "nic", "counter", "pid", "qp"), {"interval_s": "sum(interval_s)"}),
    "flow_samples": _Merged(("device", "in_port", "out_port", "src_ip", "dst_ip", "src_port", "dst_qp"), {}),
    # The same collectives of every rank, so that ranks can still be compared.
    "collectives": _Thinned(("job", "step", "communicator", "op", "rank"), "intHash64(sequence) % 8 = 0"),
    "source_states": _Thinned(("device", "collector"), "0"),
}


def rollup_statements(kind: Kind, stored: str, into: str, bucket: int) -> list[str]:
    """Safe on rows that were rolled up before, and on raw ones that were sent again since."""
    rule = ROLLUPS[kind.name]
    rows = f"FROM {stored} FINAL WHERE {BUCKET} = {bucket}"
    columns = ", ".join(f"`{name}`" for name in kind.columns)
    insert, series = f"INSERT INTO {into} ({columns}) SELECT", ", ".join(("cluster", *rule.series))
    if isinstance(rule, _Thinned):
        last = (
            f"({series}, source, ts) IN (SELECT {series}, source, max(ts) {rows} GROUP BY {series}, source)"
        )
        return [f"{insert} {columns} {rows} AND ({rule.kept} OR {last})"]
    merged = ", ".join(f"{_merged(kind, rule, name)} AS new_{name}" for name in kind.columns)
    known = ", ".join(_comparable(kind, name) for name in ("cluster", *rule.series))
    done = f"SELECT {known}, toString(source), {_MINUTE} {rows} AND {_IS_ROLLED}"
    return [
        f"{insert} {columns} {rows} AND {_IS_ROLLED}",
        f"{insert} {merged} {rows} AND NOT {_IS_ROLLED} AND ({known}, {_RENAMED}, {_MINUTE}) NOT IN ({done}) "
        f"GROUP BY {series}, source, {_MINUTE}",
    ]


def _comparable(kind: Kind, name: str) -> str:
    return name if name in kind.key else f"ifNull({name}, -1)"


def _merged(kind: Kind, rule: _Merged, name: str) -> str:
    if name == "source":
        return _RENAMED
    if name in ("cluster", *rule.series):
        return name
    function = {Type.TIME: "max", Type.INDEX: "max", Type.COUNT: "sum"}.get(kind.columns[name].type, "avg")
    return rule.special.get(name, f"{function}({name})")
