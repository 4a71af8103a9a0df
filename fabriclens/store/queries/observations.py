"""Read events, sampled flows, and the troubled samples of the whole fabric."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabriclens.model.times import MICROS, to_micros
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import name_table, within
from fabriclens.store.schema import DAY_S


@dataclass(frozen=True)
class Event:
    ts: float
    device: str
    kind: str
    component: str
    code: str
    text: str


@dataclass(frozen=True)
class FlowTotal:
    device: str
    in_port: str
    out_port: str
    src_ip: str
    dst_ip: str
    bytes: float
    samples: int


@dataclass(frozen=True)
class TroubledSample:
    device: str
    port: str
    start: float
    end: float
    signs: frozenset[str]


@dataclass(frozen=True)
class TroubleLimits:
    error_share: float
    pause_share: float
    busy_share: float


def read_events(engine: Engine, cluster: str, start: float, end: float) -> list[Event]:
    rows = engine.query(
        f"SELECT DISTINCT ts, device, kind, component, code, text FROM events WHERE {within(start, end)} "
        "ORDER BY ts, device, kind, component, code, text",
        {"cluster": cluster},
    )
    return [Event(**row | {"ts": row["ts"] / MICROS}) for row in rows.to_pylist()]


def read_flows(
    engine: Engine, cluster: str, devices: Sequence[str], spans: Sequence[tuple[float, float]]
) -> list[FlowTotal]:
    """What these switches sampled in these spans. Of two sources for a flow, the fuller counts."""
    if not spans or not devices:
        return []
    inside = " OR ".join(f"ts BETWEEN {to_micros(start)} AND {to_micros(end)}" for start, end in spans)
    flow = "device, in_port, out_port, src_ip, dst_ip"
    rows = engine.query(
        f"""SELECT {flow}, argMax(sent, (seen, source)) AS total, max(seen) AS samples FROM (
            SELECT {flow}, source, sum(toFloat64(bytes)) AS sent, count() AS seen FROM flow_samples FINAL
            WHERE {within(min(spans)[0], max(end for _, end in spans))} AND ({inside})
                AND device GLOBAL IN (SELECT device FROM {{names}})
            GROUP BY {flow}, source
        ) GROUP BY {flow} ORDER BY {flow}""",
        {"cluster": cluster, "names": name_table(("device",), [(device,) for device in devices])},
    )
    return [FlowTotal(*row.values()) for row in rows.to_pylist()]


def read_troubled_samples(
    engine: Engine, cluster: str, start: float, end: float, limits: TroubleLimits
) -> list[TroubledSample]:
    """Samples that are bad in themselves, whoever uses the port."""
    signs = {
        "fell": "link_downs > 0",
        "errors": f"rx_errors >= 10 AND rx_errors >= {limits.error_share} * rx_packets",
        "pausing": f"ifNull(peak_pause_share, pause_sent_s / interval_s) >= {limits.pause_share}",
        "full": f"ifNull(peak_tx_gbps, tx_bytes / interval_s / 125e6) >= {limits.busy_share} * gbps "
        "AND gbps > 0 AND (ifNull(ecn_marked, 0) > 0 OR ifNull(tx_discards, 0) > 0)",
    }
    rows = engine.query(
        "SELECT device, port, ts, interval_s, "
        f"{', '.join(f'ifNull({s}, 0) AS {n}' for n, s in signs.items())} "
        f"FROM port_samples FINAL WHERE {within(start, end)} AND ({' OR '.join(signs)}) ORDER BY ts, "
        "device, port",
        {"cluster": cluster},
    )
    return [
        TroubledSample(
            row["device"],
            row["port"],
            row["ts"] / MICROS - row["interval_s"],
            row["ts"] / MICROS,
            frozenset(name for name in signs if row[name]),
        )
        for row in rows.to_pylist()
    ]


QP_COUNTERS = ("tx_bytes", "rx_bytes", "cnp_received", "retransmits")


def read_qp_totals(
    engine: Engine, cluster: str, hosts: Sequence[str], start: float, end: float
) -> dict[tuple[str, str, int | None, int | None], dict[str, int]]:
    """By host, NIC, pid and queue pair; the last is None for counters that several share."""
    sums = ", ".join(f"sum({name}) AS total_{name}, count({name}) AS known_{name}" for name in QP_COUNTERS)
    # Of two sources the fuller comes last and counts, day by day: early days may be rollups.
    day, key = f"intDiv(ts, {DAY_S * MICROS})", "host, nic, pid, qp"
    rows = engine.query(
        f"SELECT {key}, source, {day} AS day, {sums} FROM qp_samples FINAL WHERE {within(start, end)} "
        f"AND host GLOBAL IN (SELECT host FROM {{names}}) GROUP BY {key}, source, day ORDER BY count()",
        {"cluster": cluster, "names": name_table(("host",), [(host,) for host in hosts])},
    )
    daily = {(row["host"], row["nic"], row["pid"], row["qp"], row["day"]): row for row in rows.to_pylist()}
    totals: dict[tuple[str, str, int | None, int | None], dict[str, int]] = {}
    for pair, row in daily.items():
        own = totals.setdefault(pair[:4], {})
        own |= {n: own.get(n, 0) + row[f"total_{n}"] for n in QP_COUNTERS if row[f"known_{n}"]}
    return totals
