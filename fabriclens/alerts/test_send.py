"""Send a test incident and its end straight to destinations, past their filters and the outbox."""

import time
import uuid
from contextlib import closing

from fabriclens.alerts.delivery import Sender
from fabriclens.alerts.destinations import TYPES
from fabriclens.alerts.destinations.base import Destination
from fabriclens.alerts.models import LastNotified
from fabriclens.alerts.routing import message
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model import units
from fabriclens.model.answers.alerts import Incident, Trial, Trials
from fabriclens.model.errors import NotFoundError
from fabriclens.model.times import moment


def try_destinations(config: AlertsConfig, name: str | None) -> Trials:
    if not config.destinations:
        raise NotFoundError("no destination is set; add [[alerts.destinations]] to the config")
    chosen = [TYPES[d.type](d) for d in config.destinations if name in (None, d.label)]
    if not chosen:
        names = units.listing([d.label for d in config.destinations], 12)
        raise NotFoundError(f"there is no destination '{name}'; there are {names}")
    return Trials(trials=[Trial(destination=d.name, error=_try(d, config.dashboard_url)) for d in chosen])


def _try(destination: Destination, link: str) -> str | None:
    now = moment(time.time())
    incident = Incident(
        id=f"test-{uuid.uuid4().hex[:8]}",
        cluster="test",
        cause="test",
        severity=destination.config.severity,
        summary="A test from fabriclens; nothing is wrong.",
        start=now,
        last_seen=now,
        action="None. It resolves at once.",
        link=link,
    )
    ended = incident.model_copy(update={"resolved": now, "resolution": "The test is over."})
    notified = LastNotified.of(incident)
    with closing(Sender(destination)) as sender:
        failure = sender.send(message(destination.name, "opened", incident, notified), time.time())
        if not failure:
            time.sleep(destination.gap_s)
            failure = sender.send(message(destination.name, "resolved", ended, notified), time.time())
    return failure.reason if failure else None
