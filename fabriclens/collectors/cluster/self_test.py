"""Try each of the sources of `collect` once."""

import errno
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from fabriclens.collectors.base import Collector, Outcome, Reading
from fabriclens.collectors.cluster.assembly import cluster_collectors
from fabriclens.collectors.node.self_test import try_all
from fabriclens.collectors.scheduler.choice import expects_slurm
from fabriclens.config import CollectConfig, Config
from fabriclens.config.base import Section
from fabriclens.model import units
from fabriclens.model.answers.reports import Check, SourceState
from fabriclens.model.errors import FabriclensError

# For a switch that streams to be heard. An idle one sends its sFlow counters every 30 s.
WAIT_S, ASK_EVERY_S = 45, 0.2
TIMEOUT_S = 150  # InfiniBand's tools may take two minutes on a large subnet
_PORT_TAKEN = Outcome(
    "limited", "Its port is taken, as it is while `collect` runs. Then `doctor --server` shows its state."
)


def check_collect(config: Config, wait_s: float = WAIT_S) -> list[Check]:
    """Nothing is sent, and the state of a `collect` that is running is left alone."""
    wait_s = max([wait_s, *(group.interval_s for group in config.collect.gnmi)])
    collectors, outcomes = list[Collector](), dict[str, Outcome]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        for key, alone in _one_by_one(config.model_copy(update={"state": Path(state)})):
            try:
                collectors += cluster_collectors(alone)
            except ModuleNotFoundError as error:
                text = f"This install lacks {error.name}. Run `doctor` where `collect` runs."
                outcomes[key] = Outcome("absent", text)
            except FabriclensError as error:
                is_taken = os.strerror(errno.EADDRINUSE) in str(error)
                outcomes[key] = _PORT_TAKEN if is_taken else Outcome("failed", f"{error}.")
        outcomes |= try_all([_patient(it, wait_s) for it in collectors], max(TIMEOUT_S, wait_s + 5))
    return [
        Check(source=f"collect {name}", state=outcome.state, devices=devices, text=outcome.text)
        for name, whole in outcomes.items()
        for outcome, devices in _by_device(whole, config.agent.name, wait_s).items()
    ]


def _one_by_one(config: Config) -> Iterator[tuple[str, Config]]:
    """A config for each source, so that one that cannot even start hides no other."""
    own = config.collect
    # Its history would only be reported as still to be read.
    present = [server.model_copy(update={"backfill_hours": 0}) for server in own.prometheus]
    own = own.model_copy(update={"prometheus": present})
    sources: dict[str, object] = {key: it for key, it in own if it and isinstance(it, list | Section)}
    none = {key: getattr(CollectConfig(), key) for key in sources} | {"slurm": False, "rest_url": ""}
    # A Slurm site may need no [collect] at all.
    if expects_slurm(own) and (config.collect.model_fields_set or shutil.which("squeue")):
        sources = {"slurm": True} | sources
    for key, value in sources.items():
        rest_url = {"rest_url": own.rest_url} if key == "slurm" else {}
        collect = own.model_copy(update=none | rest_url | {key: value})
        # Labels alone would start the collector of cable plans.
        topology = config.topology.model_copy(update={"labels": []})
        yield key, config.model_copy(update={"collect": collect, "topology": topology})


def _patient(collector: Collector, wait_s: float) -> Collector:
    """One whose only reading holds the state of each of its devices."""

    def read(now: float) -> Reading:
        deadline, states = time.monotonic() + wait_s, []
        try:
            while True:
                reading = collector.read(time.time())
                states += reading.records.get("source_states", [])
                if not reading.awaited or time.monotonic() >= deadline:
                    return replace(reading, records={"source_states": states})
                time.sleep(ASK_EVERY_S)
        finally:
            # A gRPC stream that is still open can crash the process as it exits.
            if collector.close:
                collector.close()

    return replace(collector, read=read)


def _by_device(whole: Outcome, here: str, wait_s: float) -> dict[Outcome, list[str]]:
    reading = whole.reading or Reading()
    states = {
        str(row["device"]): Outcome(cast("SourceState", row["state"]), str(row["text"]))
        for row in reading.records.get("source_states", ())
    }
    silent = f"Nothing came in {units.duration(wait_s)}; check the address, and the firewalls on the way."
    states |= dict.fromkeys(reading.awaited, Outcome("failed", silent))
    groups = defaultdict(list)
    for device, outcome in sorted(states.items()):
        groups[outcome].append(device)
    said = tuple(outcome.text for outcome in groups if outcome.text)
    if not states:
        groups[Outcome(whole.state, whole.text)].append(here)
    elif others := [limit for limit in reading.limits if not limit.endswith(said)]:
        groups[Outcome("limited", " ".join(others))].append(here)
    return groups
