"""`python -m tests.store.write_database NAME` keeps what this version stores for later ones to open."""

import json
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fabriclens.alerts.evaluator import AlertEvaluator
from fabriclens.collectors.runtime.spool import Spool
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.answers.alerts import AlertsQuery, SilenceRequest
from fabriclens.model.questions.queries import ExportQuery, ImpactQuery
from fabriclens.recordings.writing import write_recording
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit
from tests.correlator.scenes import collision, scene
from tests.store.ageing import keep_house_until
from tests.support import FIXTURES, T0, store


def unowned(entry):
    return entry.replace(uname="", gname="", uid=0, gid=0, deep=False)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    with closing(LocalBackend.open(folder / "data", create=True)) as backend:
        old = {"ts": T0 - 40 * 86_400, "interval_s": 10, "device": "a", "port": "p", "tx_bytes": 5}
        store(backend, port_samples=[old | {"cluster": "rolled"}])
        backend.impact(ImpactQuery())
        keep_house_until(backend.engine, time.time() + 15 * 86_400)
        backend.store_all(emit(collision(scene(hosts=8, spines=2))))
        (folder / "impact.json").write_text(backend.impact(ImpactQuery()).model_dump_json())
        backend.alert_state.silence(SilenceRequest(device="leaf1", comment="kept"), T0)
        pager = {"type": "pagerduty", "routing_key": "unused", "severity": "info"}
        AlertEvaluator(backend.engine, backend.alert_state, AlertsConfig(destinations=[pager])).evaluate(
            "default", T0 + 600
        )
        (folder / "alerts.json").write_text(
            backend.alert_state.listing(AlertsQuery(resolved=True), T0).model_dump_json()
        )
        write_recording(folder / "records", lambda kind: backend.export(kind, ExportQuery()))
    spooled = {"jobs": [{"job": "spooled", "start": T0}], "port_samples": [old | {"ts": T0}]}
    with closing(Spool(folder / "spool", 10**6)) as spool:
        spool.append(spooled)
    (folder / "spooled.json").write_text(json.dumps(spooled))
    (FIXTURES / "databases").mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"databases/{sys.argv[1]}.tar.xz", "x:xz") as archive:
        for name in ("data", "records", "impact.json", "alerts.json", "spool", "spooled.json"):
            archive.add(folder / name, name, filter=unowned)
