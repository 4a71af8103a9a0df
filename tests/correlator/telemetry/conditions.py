"""What real telemetry does to a scene's records. Each function maps batches to batches."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclens.model.records import PORT_COUNTERS
from fabriclens.model.times import MICROS
from fabriclens.recordings.batches import Batch


def _with(batch, **columns):
    table = batch.table
    for name, values in columns.items():
        column = pa.array(values, from_pandas=True).cast(table[name].type, safe=False)
        table = table.set_column(table.column_names.index(name), table.field(name), column)
    return Batch(batch.kind, table)


def _numbers(batch, name):
    return np.array(batch.table[name].cast(pa.float64(), safe=False).to_numpy())


def _rows_by_port(batch, devices):
    ports = {}
    for row, port in enumerate(zip(*(batch.table[n].to_pylist() for n in ("device", "port")), strict=True)):
        if port[0] in devices:
            ports.setdefault(port, []).append(row)
    return ports


def wrong_clocks(batches, ahead_s):
    for batch in batches:
        if batch.kind.name in ("port_samples", "flow_samples", "events"):
            shift = [round(ahead_s.get(device, 0) * MICROS) for device in batch.table["device"].to_pylist()]
            batch = _with(batch, ts=pc.add(batch.table["ts"], pa.array(shift, pa.int64())).to_numpy())
        yield batch


def running_totals(batches, device, poll, **more):
    """That poll of the device holds what it has counted so far, and `more` from before the recording."""
    for batch in batches:
        if batch.kind.name == "port_samples":
            columns = {name: _numbers(batch, name) for name in PORT_COUNTERS}
            for rows in _rows_by_port(batch, {device}).values():
                for name, values in columns.items():
                    values[rows[poll]] = values[rows[: poll + 1]].sum() + more.get(name, 0)
            batch = _with(batch, **columns)
        yield batch


def cached_counters(batches, refresh_s):
    """Each poll of these devices reads the totals of their last refresh."""
    for batch in batches:
        if batch.kind.name == "port_samples":
            ts, interval_s = _numbers(batch, "ts") / MICROS, _numbers(batch, "interval_s")
            columns = {name: _numbers(batch, name) for name in PORT_COUNTERS}
            for (device, _), rows in _rows_by_port(batch, refresh_s).items():
                polls = np.append(ts[rows[0]] - interval_s[rows[0]], ts[rows])
                refreshed = polls - polls % refresh_s[device]
                for name, values in columns.items():
                    totals = np.interp(refreshed, polls, np.append(0, np.cumsum(values[rows])))
                    values[rows] = np.diff(totals if name.endswith("_s") else np.floor(totals + 1e-6))
            batch = _with(batch, **columns)
        yield batch


def missing_cables(batches, ports):
    """Those with one of these (device, port) at either end."""
    for batch in batches:
        if batch.kind.name == "links":
            ends = [
                {(row["device"], row["port"]), (row["peer_device"], row["peer_port"])}
                for row in batch.table.to_pylist()
            ]
            batch = batch.without([row for row, both in enumerate(ends) if both & set(ports)])
        yield batch
