"""Jobs, steps and their hosts, from three narrow Slurm calls per poll."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable, Sequence

from fabriclens.collectors.base import Collector, Reading
from fabriclens.collectors.programs import run_program
from fabriclens.collectors.scheduler.slurm_rows import Row, split_rows, to_records
from fabriclens.config import CollectConfig
from fabriclens.model.errors import UnavailableError

log = logging.getLogger(__name__)

# All but pending: a long queue is never listed.
_STATES = "RUNNING,SUSPENDED,COMPLETING,COMPLETED,CANCELLED,FAILED,TIMEOUT,NODE_FAIL,PREEMPTED,OUT_OF_MEMORY"
_JOB_FIELDS = {
    "id": "%A",
    "label": "%i",
    "state": "%T",
    "start": "%S",
    "end": "%e",
    "user": "%u",
    "uid": "%U",
    "partition": "%P",
    "nodes": "%N",
    "name": "%j",
}
_STEP_FIELDS = {"label": "%i", "start": "%S", "nodes": "%N", "name": "%j"}
_ACCOUNTING_FIELDS = {
    "id": "JobIDRaw",
    "label": "JobID",
    "state": "State",
    "start": "Start",
    "end": "End",
    "user": "User",
    "uid": "UID",
    "partition": "Partition",
    "nodes": "NodeList",
    "name": "JobName",
}
# Accounting is written late, so each poll looks back over this much; the first, further.
OVERLAP_S, FIRST_LOOK_BACK_S = 120, 3600


def slurm_collector(config: CollectConfig) -> Collector:
    if not shutil.which("squeue"):
        raise UnavailableError(
            "squeue is not on the PATH; run `fabriclens collect` where Slurm's commands work"
        )
    # Users' own defaults would filter or reformat the output.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))
    }
    environment["SLURM_TIME_FORMAT"] = "%s"
    slurm = Slurm(
        lambda command: run_program(command, config.timeout_s, environment), accounting=config.accounting
    )
    return Collector("slurm", config.interval_s, slurm.read)


class Slurm:
    def __init__(self, run: Callable[[Sequence[str]], str], *, accounting: bool) -> None:
        self._run, self._accounting = run, accounting
        self._accounted_until: float | None = None
        self._complained = False

    def read(self, now: float) -> Reading:
        # A job's name may hold any separator that can be guessed, and newlines too.
        separator = f"~{secrets.token_hex(4)}~"

        def squeue(fields: dict[str, str], *options: str) -> list[Row]:
            form = "".join(code + separator for code in fields.values())
            return split_rows(
                self._run(["squeue", "--noheader", "--all", *options, f"--format={form}"]), fields, separator
            )

        steps = squeue(_STEP_FIELDS, "--steps")
        jobs = squeue(_JOB_FIELDS, "--array", f"--states={_STATES}")
        records = to_records(jobs, steps, self._accounted(now, separator) if self._accounting else [])
        return Reading(records, complete=frozenset(records))

    def _accounted(self, now: float, separator: str) -> list[Row]:
        """Exact ends, and what began and ended between two polls."""
        look_back = (
            FIRST_LOOK_BACK_S
            if self._accounted_until is None
            else max(0, now - self._accounted_until) + OVERLAP_S
        )
        command = [
            "sacct",
            "--noheader",
            "--allusers",
            "--duplicates",
            "--parsable",
            f"--delimiter={separator}",
        ]
        command += [
            f"--starttime=now-{round(look_back)}",
            "--endtime=now",
            f"--format={','.join(_ACCOUNTING_FIELDS.values())}",
        ]
        try:
            rows = split_rows(self._run(command), _ACCOUNTING_FIELDS, separator)
        except UnavailableError as error:
            if not self._complained:
                log.warning("%s; until it works, steps end at the poll that misses them", error)
            self._complained = True
            return []
        self._accounted_until, self._complained = now, False
        return rows
