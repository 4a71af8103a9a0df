"""Small scenes built by hand: job 1 spans two leaves, and job 2 shares them."""

from dataclasses import replace

import pyarrow as pa

from fabriclens.model.questions.queries import WhyQuery
from fabriclens.recordings.batches import Batch
from fabriclens.simulator.fabrics import Design, SimFabric
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.records import emit
from fabriclens.simulator.scene import Polling, Scene
from tests.support import T0

DURING = ((300.0, 540.0),)
VICTIM = SimJob("1", (0, 1, 4, 5), start=20, name="victim")
NEIGHBOUR = SimJob("2", (2, 6), start=-100, name="neighbour", transfer_s=0.9, compute_s=0.7)


def scene(*faults, jobs=(VICTIM, NEIGHBOUR), polling=None, duration_s=800, **design):
    fabric = SimFabric(Design(**{"hosts": 12, "gpus": 2, "spines": 4} | design))
    return Scene(fabric, list(jobs), list(faults), duration_s, polling or Polling(skew_s=1), epoch=T0)


def hurt(base, spans=DURING, **effects):
    return replace(base, faults=[*base.faults, Fault(spans, **effects)])


def crossing(base, job=0):
    """The path of one of a job's flows between leaves."""
    return next(flow.path for flow in base.flows if flow.job == job and len(flow.path) > 2)


def collision(base, spans=DURING):
    """The neighbour's flows move onto the victim's uplink."""
    steer = {number: crossing(base)[1] for number, flow in enumerate(base.flows) if flow.job == 1}
    return hurt(base, spans, steer=steer)


def edited(batches, edit):
    """`edit(kind, row)` returns the row to keep, or None."""
    for batch in batches:
        rows = [kept for row in batch.table.to_pylist() if (kept := edit(batch.kind.name, row))]
        yield Batch(batch.kind, pa.Table.from_pylist(rows, batch.table.schema))


def why(backend, recorded, job="1", *, without=(), edit=None, cluster=None, **query):
    batches = (batch for batch in emit(recorded, cluster) if batch.kind.name not in without)
    backend.store_all(edited(batches, edit) if edit else batches)
    return backend.why(job, WhyQuery(cluster=cluster, **query))


def roots(verdict):
    return [(finding.cause, str(finding.location or "")) for finding in verdict.findings]


def named(base, port):
    return " ".join(base.fabric.ports[port])


def offsets(finding):
    return [time.timestamp() - T0 for span in finding.intervals for time in (span.start, span.end)]
