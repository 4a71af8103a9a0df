"""Cables, from lldpd's neighbours."""

import os
import re
import shutil
from collections import defaultdict
from typing import Any

import orjson

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.netlink import matches_any
from fabriclens.collectors.programs import run_program
from fabriclens.config import AgentConfig
from fabriclens.model.records import Record

TIMEOUT_S = 10


class Neighbours:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config

    def read(self, now: float) -> Reading:
        program = shutil.which("lldpctl", path=os.environ.get("PATH", os.defpath) + ":/usr/sbin")
        if not program:
            raise AbsentError(
                "lldpctl is missing or forbidden, so no cables are reported. Run lldpd, "
                "and put this user in its group (adm on Debian)."
            )
        links = parse_neighbours(self._config.name, run_program([program, "-f", "json0"], TIMEOUT_S))
        # Not complete: a neighbour also falls silent when its link is down, which is when we need the cable.
        return Reading(
            {
                "links": [
                    link for link in links if not matches_any(str(link["port"]), self._config.ignore_ports)
                ]
            }
        )


def parse_neighbours(device: str, json0: str) -> list[Record]:
    heard = defaultdict(set)
    for interface in _first(orjson.loads(json0), "lldp").get("interface", []):
        peer = _first(_first(interface, "chassis"), "name").get("value")
        if peer and (port := _port_name(_first(interface, "port"))):
            heard[interface["name"]].add((_short_name(peer), port))
    # Several neighbours on one port are behind a switch that does not speak LLDP: that is no cable.
    single = ((port, *next(iter(peers))) for port, peers in heard.items() if len(peers) == 1)
    return [
        {"device": device, "port": port, "peer_device": peer, "peer_port": far} for port, peer, far in single
    ]


def _first(node: dict[str, Any], key: str) -> dict[str, Any]:
    first: dict[str, Any] = (node.get(key) or [{}])[0]
    return first


def _port_name(port: dict[str, Any]) -> str | None:
    """By default lldpd gives a MAC address as the id, and the name as the description."""
    identifier, description = _first(port, "id"), _first(port, "descr").get("value")
    named = identifier.get("type") in ("ifname", "ifalias") or (
        identifier.get("type") == "local" and not str(identifier.get("value")).isdigit()
    )
    name: str | None = identifier.get("value") if named else description
    return name


def _short_name(name: str) -> str:
    """As the agent names its own host."""
    return name if re.fullmatch(r"[\d.]+", name) else name.split(".")[0]
