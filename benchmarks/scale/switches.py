"""What one `collect` process takes of gNMI and sFlow."""

import itertools
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import grpc
import httpx
from pygnmi.spec.v080 import gnmi_pb2, gnmi_pb2_grpc

from benchmarks.scale.processes import FABRICLENS, server, started
from benchmarks.scale.reference import NO_DETECTION
from benchmarks.scale.report import seconds, tell
from fabriclens.formats.packets.sflow_records import SflowReader
from tests.collectors.gnmi_target import Target, notification
from tests.formats.datagrams import datagram, flow_sample, roce
from tests.support import free_port

SWITCHES, PORTS, QUEUES, INTERVAL_S, WARM_UP_S, SECONDS = 128, 64, 2, 10, 30, 40
REFERENCE_PORTS = 81_920


def _messages(number: int) -> list[gnmi_pb2.Notification]:
    """One for each port, with 20 leaves in OpenConfig's JSON."""
    ways = itertools.product(("in", "out"), ("octets", "pkts", "discards", "errors"))
    counters = {f"{way}-{what}": str(number * 1000) for way, what in ways}
    names = ("in-crc-errors", "fec-corrected-blocks", "in-mac-pause-frames", "out-mac-pause-frames")
    ethernet = {"port-speed": "SPEED_400GB", "counters": dict.fromkeys(names, str(number))}
    queue = dict.fromkeys(("ecn-marked-pkts", "dropped-pkts", "avg-queue-len"), str(number))
    queues = "qos/interfaces/interface[interface-id=Ethernet{}]/output/queues/queue[name={}]/state"
    return [
        notification(
            {
                f"interfaces/interface[name=Ethernet{port}]/state": {
                    "oper-status": "UP",
                    "counters": counters,
                },
                f"interfaces/interface[name=Ethernet{port}]/ethernet/state": ethernet,
            }
            | {queues.format(port, n): queue for n in range(QUEUES)},
            number * INTERVAL_S,
        )
        for port in range(PORTS)
    ]


class _Switches(Target):
    def Subscribe(self, requests, context):
        """On the beat, however long the sending takes."""
        while context.is_active():
            time.sleep(INTERVAL_S - time.time() % INTERVAL_S)
            for message in self._notifications(round(time.time() / INTERVAL_S)):
                yield gnmi_pb2.SubscribeResponse(update=message)


def _serve_switches(port: int) -> None:
    target, shared = grpc.server(ThreadPoolExecutor(2 * SWITCHES)), lru_cache(2)(_messages)
    gnmi_pb2_grpc.add_gNMIServicer_to_server(_Switches(shared), target)
    target.add_insecure_port(f"127.0.0.1:{port}")
    target.start()
    target.wait_for_termination()


def gnmi(folder: Path) -> None:
    port, folder = free_port(), folder / f"gnmi-{time.time_ns()}"
    switches = multiprocessing.get_context("spawn").Process(target=_serve_switches, args=(port,), daemon=True)
    switches.start()
    addresses = ", ".join(f'leaf{n} = "127.0.0.1:{port}"' for n in range(SWITCHES))
    try:
        with server(folder, NO_DETECTION) as backend:
            (folder / "collect.toml").write_text(
                f'state = "{folder}/state"\n[collect]\nslurm = false\n'
                '[[collect.gnmi]]\nvendor = "openconfig"\n'
                f"tls = false\ninterval_s = {INTERVAL_S}\ntimeout_s = 30\naddresses = {{ {addresses} }}\n"
            )
            command = (*FABRICLENS, "collect", "--config", folder / "collect.toml", "--server", backend.url)
            with started(*command, log=folder / "collect.log") as collect:
                time.sleep(WARM_UP_S)
                cpu_s, span = collect.cpu_s(), {"from": time.time(), "to": time.time() + SECONDS}
                time.sleep(SECONDS)
                cpu_s, memory = collect.cpu_s() - cpu_s, collect.peak_mb()
                time.sleep(1.5 * INTERVAL_S)
            stored = httpx.get(
                f"{backend.url}/api/v1/records/port_samples", params=span, timeout=60, trust_env=False
            )
    finally:
        switches.terminate()
    samples = len(stored.text.splitlines()) - 1
    tell(
        "gNMI: samples stored, of those due",
        samples / (SWITCHES * PORTS * SECONDS / INTERVAL_S),
        "times",
        least=0.9,
    )
    tell("gNMI: ports that one core takes every 10 s", samples / cpu_s * INTERVAL_S, least=REFERENCE_PORTS)
    tell(f"gNMI: memory for {SWITCHES * PORTS:,} ports", memory, "MB")


def sflow() -> None:
    reader, data = SflowReader(), datagram(*[flow_sample(roce())] * 7)

    def decode() -> None:
        for second in range(10_000):
            reader.add(data, second)
        reader.take()

    tell("sFlow decoding", 70_000 / seconds(decode), "samples/s", least=50_000)
