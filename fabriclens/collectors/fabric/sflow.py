"""sFlow, as switches send it."""

import socket
import threading
import time
from collections import Counter

from fabriclens.collectors.base import Reading
from fabriclens.collectors.fabric.device_tasks import FACTS_EVERY_S
from fabriclens.config.fabric import SflowConfig, split_address
from fabriclens.formats.counters import Meter
from fabriclens.formats.packets.sflow import SFLOW_PORT
from fabriclens.formats.packets.sflow_records import Directory, SflowReader
from fabriclens.model import units
from fabriclens.model.errors import UnavailableError
from fabriclens.model.names import is_address

BUFFER_BYTES = 1 << 24  # for bursts while a poll holds the lock
MAX_WAITING = 1_000_000  # samples, to bound memory
SILENT_S = 120  # even an idle switch sends its counters more often


class Sflow:
    def __init__(self, config: SflowConfig, directory: Directory) -> None:
        host, port = split_address(config.listen, SFLOW_PORT)
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
            self._socket.bind((host, port))
        except OSError as error:
            self._socket.close()
            raise UnavailableError(f"collect.sflow.listen: {config.listen}: {error.strerror}") from None
        self._socket.settimeout(0.5)
        self.address = self._socket.getsockname()[:2]
        self._directory, self._reader, self._meter = directory, SflowReader(directory), Meter()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._last_datagram, self._facts_sent = time.time(), (0, 0.0)
        self._lost: Counter[str] = Counter()
        self._thread = threading.Thread(target=self._receive, name="sflow-socket", daemon=True)
        self._thread.start()

    def _receive(self) -> None:
        while not self._stop.is_set():
            try:
                data = self._socket.recv(1 << 16)
            except TimeoutError:
                continue
            with self._lock:
                self._last_datagram = time.time()
                if self._reader.waiting >= MAX_WAITING:
                    self._lost["came faster than they could be passed on"] += 1
                elif not self._reader.add(data, self._last_datagram):
                    self._lost["were cut short, or not sFlow version 5"] += 1

    def read(self, now: float) -> Reading:
        with self._lock:
            records, readings = self._reader.take()
            facts, agents = self._reader.facts(), {address for address, _ in self._reader.agents}
            limits = [f"{units.count(n, 'datagram')} dropped: they {why}." for why, n in self._lost.items()]
            limits += self._reader.limits()
        for kind, rows in self._meter.records(readings).items():
            records[kind] = records.get(kind, []) + rows
        if len(facts["ports"]) != self._facts_sent[0] or now - self._facts_sent[1] >= FACTS_EVERY_S:
            self._facts_sent, records = (len(facts["ports"]), now), records | facts
        if unnamed := sorted(a for a in agents if is_address(self._directory.devices.get(a, a))):
            limits.append(
                f"The agents {units.listing(unnamed)} have no name; poll them over SNMP or gNMI, "
                "or list them in topology.aliases."
            )
        if now - self._last_datagram > SILENT_S:
            host, port = self.address
            limits.append(f"Nothing arrives on {host} port {port}; point the switches there.")
        return Reading(records, limits=limits, awaited=[] if agents else [f"port {self.address[1]}"])

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._socket.close()
