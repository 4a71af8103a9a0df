"""Saved sFlow: the datagrams of a capture, or a bare one."""

from collections.abc import Sequence
from typing import Any

from fabriclens.formats.packets.sflow import DropSample, FlowSample
from fabriclens.formats.packets.sflow_records import SflowReader
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model.errors import BadInputError

MAX_SHOWN = 100


class SflowFile:
    def __init__(self) -> None:
        self._reader = SflowReader()
        self._shown: dict[str, list[dict[str, Any]]] = {"first_flow_samples": [], "first_drop_samples": []}

    def add(self, data: bytes, ts: float) -> bool:
        if not (datagram := self._reader.add(data, ts)):
            return False
        kinds: tuple[Sequence[FlowSample | DropSample], ...] = (datagram.flows, datagram.drops)
        for shown, samples in zip(self._shown.values(), kinds, strict=True):
            shown += [
                {name: value for name, value in sample._asdict().items() if name != "packet"}
                for sample in samples[: MAX_SHOWN - len(shown)]
            ]
        return True

    def parsed(self) -> Parsed:
        records, readings = self._reader.take()
        parsed = Parsed("sflow", readings=readings, details={**self._reader.counts, **self._shown})
        parsed.records.update(records | self._reader.facts())
        parsed.notes += self._reader.limits()
        parsed.details["agents"] = [
            {"address": ip, "sub_agent": number} for ip, number in self._reader.agents
        ]
        parsed.details["ports"] = {f"{r.device} {r.port}": r.summary() for r in readings}
        return parsed


def read_datagram(data: bytes, origin: Origin) -> Parsed:
    file = SflowFile()
    if not file.add(data, origin.time):
        raise BadInputError("the sFlow datagram is cut short")
    return file.parsed()
