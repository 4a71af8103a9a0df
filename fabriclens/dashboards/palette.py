"""Colours after Okabe and Ito, which colour-blind people tell apart, on light and dark alike."""

from dataclasses import dataclass

from fabriclens.model.causes import Cause

BLUE, SKY, GREEN, ORANGE, RED, PINK, GREY = (
    "#2a86c4",
    "#56b4e9",
    "#009e73",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
    "#8a93a0",
)
FAINT = "rgba(138,147,160,0.22)"
CURVES = (BLUE, PINK, GREEN, GREY)


@dataclass(frozen=True)
class Look:
    colour: str
    pattern: str = ""
    """Causes that share a colour differ in this."""


_LOOKS: dict[str, Look] = {
    Cause.CONGESTION: Look(ORANGE),
    Cause.PFC_STORM: Look(ORANGE, "/"),
    Cause.QOS_MISMATCH: Look(ORANGE, "x"),
    Cause.LINK_DOWN: Look(PINK),
    Cause.LINK_ERRORS: Look(PINK, "/"),
    Cause.LINK_DEGRADED: Look(PINK, "x"),
    Cause.GPU_THROTTLE: Look(BLUE),
    Cause.GPU_FAULT: Look(BLUE, "/"),
    Cause.PCIE_DEGRADED: Look(BLUE, "x"),
    Cause.CPU_CONTENTION: Look(GREEN),
    Cause.IO_STALL: Look(GREEN, "/"),
    Cause.TRANSPORT_FALLBACK: Look(GREEN, "x"),
    Cause.SLOW_RANK: Look(SKY),
    Cause.STALLED_RANK: Look(SKY, "/"),
    Cause.WORKLOAD_IMBALANCE: Look(SKY, "x"),
    Cause.BAD_PLACEMENT: Look(GREY, "/"),
}


def look_of(cause: str) -> Look:
    return _LOOKS.get(cause, Look(GREY))
