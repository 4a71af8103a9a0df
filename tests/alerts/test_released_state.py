"""An alerts.sqlite of the last release carries on."""

import math
import sqlite3
from contextlib import closing
from pathlib import Path

from fabriclens.model.answers.alerts import AlertsQuery, ResendRequest
from fabriclens.service.backend import LocalBackend
from tests.alerts.helpers import events
from tests.alerts.test_outages import FOR_EVER, watch
from tests.support import T0


def test_its_incidents_silences_and_messages_are_all_there(tmp_path):
    with closing(sqlite3.connect(tmp_path / "alerts.sqlite")) as db:
        db.executescript(Path(__file__).with_name("released_book.sql").read_text())
    with closing(LocalBackend.open(tmp_path, create=True)) as backend:
        kept = backend.alert_state.listing(AlertsQuery(), T0 + 110)
        assert (kept.total, kept.silenced) == (2, [kept.silences[0].incident])
        assert [(backlog.waiting, backlog.refused) for backlog in kept.backlogs] == [(1, 1)]
        backend.alert_state.resend(ResendRequest())
        pulled = dict.fromkeys([("leaf2", "swp0"), ("leaf1", "up0")], FOR_EVER)
        watching = watch(backend, pulled=pulled, dead={"leaf2": (160, math.inf)})
        assert events(watching.at(120)) == 2 * [("opened", "link_down", "warning")]
        [grown] = watching.at(170)
        assert (grown.incident.id, grown.incident.severity) == (kept.silenced[0], "critical")
