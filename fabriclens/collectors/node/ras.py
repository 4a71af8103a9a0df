"""Ask a job's NCCL whether its ranks answer and move. Only rank 0's node asks, for the whole job."""

import re
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import orjson

from fabriclens import raw_output
from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.network.namespaces import network_of, socket_beside
from fabriclens.collectors.node.processes import JobProcess, JobProcesses
from fabriclens.config import AgentConfig
from fabriclens.formats.nccl import ras
from fabriclens.formats.parsed import Origin
from fabriclens.formats.small_files import text_of
from fabriclens.model.errors import BadInputError, UnavailableError
from fabriclens.model.records import Record

DEFAULT_PORT = 28028
TIMEOUT_S = 20  # NCCL itself waits some seconds for ranks that do not answer
MAX_REPLY_BYTES = 1 << 28
# As /proc/net writes them. A listener on all addresses answers on the loopback too.
_LOOPBACK = {"0100007F": "127.0.0.1", "0" * 8: "127.0.0.1", "0" * 24 + "01000000": "::1", "0" * 32: "::1"}
_LISTENER = re.compile(r"^ *\d+: (\w+):(\w{4}) \S+ 0A(?: +\S+){3} +(\d+) ", re.MULTILINE)
# Some builds of PyTorch have NCCL inside.
_LIBRARY = re.compile(r"/lib(?:[nr]ccl|torch_cuda)\.so")
_OWN_PORT = "set NCCL_RAS_ADDR=localhost:PORT in the job, with a port that no other job on the node uses"
_OTHER_NETWORK = (
    "it listens in a network namespace that the agent may not enter. With Helm, set "
    "agent.podRas: true; under systemd, add AmbientCapabilities=CAP_SYS_ADMIN, "
    "CapabilityBoundingSet=CAP_SYS_ADMIN and RestrictNamespaces=net. Or run the job with `hostNetwork: true`"
)


def ask_ras(process: Path, address: tuple[str, int], origin: Origin) -> ras.Report:
    """The address is as the process with this folder in /proc sees it."""
    deadline, answer = time.monotonic() + TIMEOUT_S, bytearray()
    try:
        connection = socket_beside(process, socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    except PermissionError:
        raise UnavailableError(_OTHER_NETWORK) from None
    with connection, connection.makefile("rb") as replies:
        connection.settimeout(TIMEOUT_S)
        connection.connect(address)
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
    if not ras.is_ras_text(text := answer.decode(errors="replace")):
        raise BadInputError("it is no report of RAS")
    return ras.parse_text(text, origin)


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
            origin = Origin(now, job, step)
            try:
                if not first or not (address := self._address(first)):
                    continue
                report = ask_ras(self._folder(first), address, origin)
                if not self._is_about(report, first, processes):
                    raise UnavailableError(f"its user's jobs on this node share one port; {_OWN_PORT}")
            except UnavailableError as error:
                if any(self._has_nccl(process) for process in processes if process.rank == 0):
                    problems.append(f"NCCL's RAS cannot be asked for job {job}: {error}.")
            except (OSError, orjson.JSONDecodeError, BadInputError) as error:
                problems.append(f"NCCL's RAS gave no usable answer for job {job}: {error}.")
            else:
                report.time = now
                problems += [f"Job {job}: {note}" for note in report.notes]
                rows += self._histories[job, step].add(report, origin).records["rank_states"]
        return Reading({"rank_states": rows}, limits=problems)

    def _folder(self, process: JobProcess) -> Path:
        return self._config.proc / str(process.pid)

    def _has_nccl(self, process: JobProcess) -> bool:
        return bool(_LIBRARY.search(text_of(self._folder(process) / "maps")))

    def _address(self, process: JobProcess) -> tuple[str, int] | None:
        """The job names the port, so only a loopback socket that its own user listens on is asked.

        None if nothing listens, as with gloo, an older NCCL, or one that has not started yet.
        """
        if process.variable("NCCL_RAS_ENABLE") == "0":
            raise UnavailableError("the job switches it off; set NCCL_RAS_ENABLE=1")
        named = process.variable("NCCL_RAS_ADDR").rpartition(":")[2]
        port = int(named) if re.fullmatch(r"[0-9]{1,5}", named) else DEFAULT_PORT
        tables = (text_of(self._folder(process) / "net" / table) for table in ("tcp", "tcp6"))
        listeners = [
            (address, int(uid))
            for table in tables
            for address, listening, uid in _LISTENER.findall(table)
            if int(listening, 16) == port
        ]
        own = [address for address, uid in listeners if uid == process.owner.uid]
        if reachable := [address for address in own if address in _LOOPBACK]:
            return _LOOPBACK[reachable[0]], port
        if own:
            raise UnavailableError(f"it does not listen on the loopback; set NCCL_RAS_ADDR=localhost:{port}")
        if listeners:
            raise UnavailableError(f"another user holds port {port}; {_OWN_PORT}")
        return None

    def _is_about(self, report: ras.Report, first: JobProcess, processes: Sequence[JobProcess]) -> bool:
        """One user's jobs share the port, and any of them may answer."""
        network = network_of(self._folder(first))
        others = (p for p in self._processes.scan() if p.job != first.job and p.owner.uid == first.owner.uid)
        alone = all(network_of(self._folder(other)) != network for other in others)
        return alone or not report.pids.isdisjoint(p.inner_pid or p.pid for p in processes)
