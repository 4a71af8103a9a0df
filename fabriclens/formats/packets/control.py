"""Pause and LLDP frames, dissected by scapy."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from scapy.contrib import lldp, mac_control

from fabriclens.formats.cabling.neighbours import PORT_ID_KINDS, Neighbour

QUANTUM_BITS = 512
_PAUSE, _PFC = b"\0\1", b"\1\1"
_IEEE_802_1, _PFC_CONFIGURATION = 0x0080C2, 11


@dataclass
class _Timer:
    frames: int = 0
    resumes: int = 0
    paused_s: float = 0
    until: float = 0


class Pauses:
    def __init__(self, gbps: float) -> None:
        self._quantum_s = QUANTUM_BITS / gbps / 1e9
        self._timers: dict[tuple[str, int | None], _Timer] = defaultdict(_Timer)

    def add(self, sender: str, payload: bytes, since_start_s: float) -> bool:
        """False if it is no whole pause frame."""
        quanta: dict[int | None, int]
        if payload[:2] == _PFC and len(payload) >= 20:
            frame = mac_control.MACControlClassBasedFlowControl(payload[:20])
            enabled = [n for n in range(8) if getattr(frame, f"c{n}_enabled")]
            quanta = {n: getattr(frame, f"c{n}_pause_time") for n in enabled}
        elif payload[:2] == _PAUSE and len(payload) >= 4:
            quanta = {None: mac_control.MACControlPause(payload[:4]).pause_time}
        else:
            return False
        for priority, count in quanta.items():
            timer, asked_s = self._timers[sender, priority], count * self._quantum_s
            timer.frames, timer.resumes = timer.frames + 1, timer.resumes + (not count)
            # A frame replaces what is left of the one before.
            timer.paused_s += asked_s - min(timer.paused_s, max(0, timer.until - since_start_s))
            timer.until = since_start_s + asked_s
        return True

    def described(self) -> list[dict[str, Any]]:
        return [
            {"sender": sender, "priority": priority, "frames": timer.frames, "resumes": timer.resumes}
            | {"paused_s": round(timer.paused_s, 9)}
            for (sender, priority), timer in self._timers.items()
        ]


def _text(value: object) -> str:
    return value.decode(errors="replace").strip("\0") if isinstance(value, bytes) else str(value)


def read_lldp(payload: bytes, local_port: str) -> tuple[Neighbour, dict[str, Any]] | None:
    """The neighbour, and its TTL and PFC priorities. None if the frame is damaged."""
    try:
        frame = lldp.LLDPDU(payload)
    except Exception:
        # scapy has an exception of its own for each way in which a frame can be wrong.
        return None
    layers = list(frame.iterpayloads())
    found = {type(layer): layer for layer in layers}

    def value(layer: type, name: str) -> Any:
        return getattr(found.get(layer), name, "")

    if lldp.LLDPDUChassisID not in found or lldp.LLDPDUPortID not in found:
        return None
    masks = [
        bytes(layer)[7]
        for layer in layers
        if isinstance(layer, lldp.LLDPDUGenericOrganisationSpecific)
        and (layer.org_code, layer.subtype) == (_IEEE_802_1, _PFC_CONFIGURATION)
        and len(bytes(layer)) > 7
    ]
    neighbour = Neighbour(
        local_port,
        _text(value(lldp.LLDPDUSystemName, "system_name")),
        _text(value(lldp.LLDPDUChassisID, "id")),
        _text(value(lldp.LLDPDUPortID, "id")),
        PORT_ID_KINDS.get(value(lldp.LLDPDUPortID, "subtype"), ""),
        _text(value(lldp.LLDPDUPortDescription, "description")),
    )
    priorities = [bit for bit in range(8) if masks[0] >> bit & 1] if masks else None
    return neighbour, {"ttl": value(lldp.LLDPDUTimeToLive, "ttl"), "pfc_priorities": priorities}
