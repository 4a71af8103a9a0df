"""`python -m tests.store.write_database NAME` keeps what this version stores for later ones to open."""

import json
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fabriclens.alerts.evaluator import Watch
from fabriclens.collectors.runtime.spool import Spool
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.answers.alerts import AlertsQuery, SilenceRequest
from fabriclens.model.queries import ExportQuery, ImpactQuery
from fabriclens.recordings.writing import write_recording
from fabriclens.service.backend import Lens
from fabriclens.simulator.records import emit
from tests.correlator.scenes import collision, scene
from tests.store.ageing import keep_house_until
from tests.support import FIXTURES, T0, store


def unowned(entry):
    return entry.replace(uname="", gname="", uid=0, gid=0, deep=False)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    with closing(Lens.open(folder / "data", create=True)) as lens:
        old = {"ts": T0 - 40 * 86_400, "interval_s": 10, "device": "a", "port": "p", "tx_bytes": 5}
        store(lens, port_samples=[old | {"cluster": "rolled"}])
        lens.impact(ImpactQuery())
        keep_house_until(lens.engine, time.time() + 15 * 86_400)
        lens.store_all(emit(collision(scene(hosts=8, spines=2))))
        (folder / "impact.json").write_text(lens.impact(ImpactQuery()).model_dump_json())
        lens.book.silence(SilenceRequest(device="leaf1", comment="kept"), T0)
        pager = {"type": "pagerduty", "routing_key": "unused", "severity": "info"}
        Watch(lens.engine, lens.book, AlertsConfig(destinations=[pager])).look("default", T0 + 600)
        (folder / "alerts.json").write_text(
            lens.book.listing(AlertsQuery(resolved=True), T0).model_dump_json()
        )
        write_recording(folder / "records", lambda kind: lens.export(kind, ExportQuery()))
    spooled = {"jobs": [{"job": "spooled", "start": T0}], "port_samples": [old | {"ts": T0}]}
    with closing(Spool(folder / "spool", 10**6)) as spool:
        spool.append(spooled)
    (folder / "spooled.json").write_text(json.dumps(spooled))
    (FIXTURES / "databases").mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"databases/{sys.argv[1]}.tar.xz", "x:xz") as archive:
        for name in ("data", "records", "impact.json", "alerts.json", "spool", "spooled.json"):
            archive.add(folder / name, name, filter=unowned)
