"""Read how much FEC repairs on each port, and how much light it receives."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabriclens.model.records import ROLLED_UP
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import name_table, sound_within


@dataclass(frozen=True)
class Optic:
    device: str
    port: str
    source: str
    corrected_per_s: float | None
    received_bytes_per_s: float | None
    light_mw: float | None


def read_optics(
    engine: Engine, cluster: str, devices: Sequence[str], start: float, end: float
) -> list[Optic]:
    """Means over the time in which each link was up. Sources count in different units, and are kept apart."""

    def rate(column: str) -> str:
        return f"sum({column}) / nullIf(sumIf(interval_s, isNotNull({column})), 0)"

    where = sound_within(engine, "port_samples", start, end)
    rows = engine.query(
        f"SELECT device, port, source, {rate('fec_corrected')} AS fec, {rate('rx_bytes')} AS traffic, "
        f"avg(rx_power_mw) AS light FROM port_samples WHERE {where} "
        "AND device GLOBAL IN (SELECT device FROM {names}) AND ifNull(gbps, 1) > 0 "
        "AND ifNull(link_downs, 0) = 0 AND (isNotNull(fec_corrected) OR isNotNull(rx_power_mw)) "
        "GROUP BY device, port, source",
        {"cluster": cluster, "names": name_table(("device",), [(device,) for device in devices])},
    )
    return [
        Optic(device, port, source.removesuffix(ROLLED_UP), *means)
        for device, port, source, *means in (row.values() for row in rows.to_pylist())
    ]
