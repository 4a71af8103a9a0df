"""Cables, from lldpd's neighbours."""

import os
import shutil

import orjson

from fabriclens.collectors.base import AbsentError, Reading
from fabriclens.collectors.node.network.netlink import matches_any
from fabriclens.config import AgentConfig
from fabriclens.formats.cabling.lldp import parse_lldpd
from fabriclens.formats.cabling.neighbours import neighbour_links
from fabriclens.model.errors import UnavailableError
from fabriclens.model.records import Record
from fabriclens.subprocesses import run_program

TIMEOUT_S = 10
# On Debian, adm may run lldpctl. That is setuid, which the unit forbids, so the socket's group is needed too.
_GROUPS = "give the agent's unit `SupplementaryGroups=adm _lldpd` (on RHEL, `lldpd`)"


class Neighbours:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config

    def read(self, now: float) -> Reading:
        program = shutil.which("lldpctl", path=os.environ.get("PATH", os.defpath) + ":/usr/sbin")
        if not program:
            raise AbsentError(
                f"lldpctl is missing or forbidden, so no cables are reported. Run lldpd, and {_GROUPS}."
            )
        try:
            listed = run_program([program, "-f", "json0"], TIMEOUT_S)
        except UnavailableError as error:
            raise UnavailableError(f"{error}; lldpd must run, and you must {_GROUPS}") from None
        links = parse_neighbours(self._config.name, listed)
        kept = [link for link in links if not matches_any(str(link["port"]), self._config.ignore_ports)]
        # Not complete: a neighbour also falls silent when its link is down, which is when we need the cable.
        return Reading({"links": kept})


def parse_neighbours(device: str, json0: str) -> list[Record]:
    neighbours, _ = parse_lldpd(orjson.loads(json0))
    return neighbour_links(device, neighbours)
