"""Hold silences against what is known of the cluster, and tell `doctor` of alerts that do not go out."""

import difflib
import time

from fabriclens.alerts.heartbeats import FIRST_LOOK_BACK_S
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.model import units
from fabriclens.model.answers.alerts import Alerts, AlertsQuery, SilenceRequest
from fabriclens.model.answers.reports import Check
from fabriclens.model.backend import AlertAnswers
from fabriclens.model.errors import FabriclensError, NotFoundError
from fabriclens.store.change_log import read_buckets, read_clusters, read_extent
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.latest import read_last_polls


def in_known_names(engine: Engine, request: SilenceRequest, alerts: Alerts) -> SilenceRequest:
    """A silence for a misspelt device would hold nothing back."""
    if request.device is None:
        return request
    named = {
        device
        for it in alerts.incidents
        for device in (*it.devices, *(end.device for end in (it.location, it.peer) if end and end.device))
    }
    if request.device in named:
        return request
    for name in read_clusters(engine):
        if request.cluster not in (None, name):
            continue
        buckets = read_buckets(engine, name, 0, time.time())
        last = read_extent(engine, name, buckets[-1:])[1] if buckets else time.time()
        cluster = ClusterSnapshot(engine, name, max(0, last - FIRST_LOOK_BACK_S), last)
        fabric, polls = cluster.fabric, read_last_polls(engine, name, cluster.start, last)
        named |= {*fabric.hosts, *fabric.last_known(cluster.start, last).graph}
        named |= {fabric.names.device(device) for device, _, _ in polls}
        if (device := fabric.names.device(request.device)) in named:
            port = request.port and fabric.names.port(device, request.port).name
            return request.model_copy(update={"device": device, "port": port})
    close = difflib.get_close_matches(request.device, named, 1)
    hint = f"did you mean {close[0]}?" if close else "`fabriclens doctor` lists those that report"
    raise NotFoundError(f"there is no device '{units.shortened(request.device, 60)}'; {hint}")


def check_delivery(delivery: AlertAnswers) -> list[Check]:
    try:
        backlogs = delivery.alerts(AlertsQuery(limit=1)).backlogs
    except FabriclensError as error:
        return [Check(source="alerts", state="absent", text=f"{units.sentence(str(error))}.")]
    return [
        Check(
            source=f"alerts to {it.destination}",
            state="failed",
            text=f"{units.count(it.waiting, 'message')} waiting, {it.refused:,} refused ({it.error})."
            + (" `fabriclens alerts resend` sends the refused ones again." if it.refused else ""),
        )
        for it in backlogs
        if it.error
    ]
