"""Ask a job's NCCL whether its ranks answer and move. Only rank 0's node asks, for the whole job."""

import re
import socket
import time
from collections import defaultdict
from collections.abc import Sequence

import orjson

from fabriclens import raw_output
from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.processes import JobProcess, JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.nccl import ras
from fabriclens.formats.parsed import Origin
from fabriclens.formats.small_files import text_of
from fabriclens.model.errors import BadInputError
from fabriclens.model.records import Record

DEFAULT_PORT = 28028
TIMEOUT_S = 20  # NCCL itself waits some seconds for ranks that do not answer
MAX_REPLY_BYTES = 1 << 28
_LOOPBACK = {"0100007F": "127.0.0.1", "00000000000000000000000001000000": "::1"}
_LISTENER = re.compile(r"^ *\d+: (\w+):(\w{4}) \S+ 0A(?: +\S+){3} +(\d+) ", re.MULTILINE)


def ask_ras(address: tuple[str, int], origin: Origin) -> ras.Report:
    deadline, answer = time.monotonic() + TIMEOUT_S, bytearray()
    with socket.create_connection(address, TIMEOUT_S) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"SET FORMAT json\n")
        # Before NCCL 2.28.7 there is only text.
        as_json = replies.readline(1000).startswith(b"OK")
        connection.sendall(b"STATUS\n" if as_json else b"VERBOSE STATUS\n")
        while piece := replies.read1(1 << 20):
            answer += piece
            if time.monotonic() > deadline or len(answer) > MAX_REPLY_BYTES:
                raise TimeoutError("its answer does not end")
    raw_output.keep("ras", f"job-{origin.job}-{origin.step}", bytes(answer))
    if as_json:
        return ras.parse_json(orjson.loads(answer), origin)
    return ras.parse_text(answer.decode(errors="replace"), origin)


class Ras:
    def __init__(self, config: AgentConfig, processes: JobProcesses) -> None:
        self._config, self._processes = config, processes
        self._histories: dict[tuple[str, str], ras.History] = {}

    def read(self, now: float) -> Reading:
        steps = defaultdict(list)
        for process in self._processes.scan():
            steps[process.job, process.step].append(process)
        self._histories = {step: self._histories.get(step) or ras.History() for step in steps}
        rows: list[Record] = []
        problems = []
        for (job, step), processes in steps.items():
            first = next((process for process in processes if process.rank == 0), None)
            if not first or not (address := self._address(first)):
                continue
            origin = Origin(now, job, step)
            try:
                report = ask_ras(address, origin)
            except (OSError, orjson.JSONDecodeError, BadInputError) as error:
                problems.append(f"NCCL's RAS gave no usable answer for job {job}: {error}.")
                continue
            if self._is_about(report, processes):
                report.time = now
                rows += self._histories[job, step].add(report, origin).records["rank_states"]
        return Reading({"rank_states": rows}, limits=problems)

    def _address(self, process: JobProcess) -> tuple[str, int] | None:
        """The job names the port, so only a loopback socket that its own user listens on is asked."""
        named = process.variable("NCCL_RAS_ADDR").rpartition(":")[2]
        port = int(named) if re.fullmatch(r"[0-9]{1,5}", named) else DEFAULT_PORT
        for table in ("tcp", "tcp6"):
            for address, listening, uid in _LISTENER.findall(text_of(self._config.proc / "net" / table)):
                if address in _LOOPBACK and (int(listening, 16), int(uid)) == (port, process.owner.uid):
                    return _LOOPBACK[address], port
        return None

    def _is_about(self, report: ras.Report, processes: Sequence[JobProcess]) -> bool:
        """One user's jobs share the port, and any of them may answer."""
        own = processes[0]
        alone = all(
            other.job == own.job for other in self._processes.scan() if other.owner.uid == own.owner.uid
        )
        return alone or not report.pids.isdisjoint(process.pid for process in processes)
