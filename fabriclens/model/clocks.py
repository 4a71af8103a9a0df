"""Whether a device's clock is close enough to the server's."""

from fabriclens.model import units
from fabriclens.model.answers.reports import SourceState

# Verdicts bear twice this between any two devices.
MAX_OFFSET_S = 2.5


def check_clock(offset_s: float) -> tuple[SourceState, str]:
    if abs(offset_s) <= MAX_OFFSET_S:
        return "works", f"Within {MAX_OFFSET_S:g} s of the server's."
    way = "ahead of" if offset_s > 0 else "behind"
    return (
        "failed",
        f"{units.duration(round(abs(offset_s)))} {way} the server's. Run chronyd on both, "
        "with one time source.",
    )
