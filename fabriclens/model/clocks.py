"""Whether a device's clock is close enough to the server's."""

from fabriclens.model import units
from fabriclens.model.answers.reports import SourceState

# Verdicts bear twice this between any two devices.
MAX_OFFSET_S = 2.5
# A switch's offset is looked for up to this. Every read of its samples has to reach as much further.
MAX_CORRECTED_S = 300


def describe_offset(ahead_s: float) -> str:
    return f"{units.duration(round(abs(ahead_s)))} {'ahead of' if ahead_s > 0 else 'behind'}"


def check_clock(offset_s: float) -> tuple[SourceState, str]:
    if abs(offset_s) <= MAX_OFFSET_S:
        return "works", f"Within {MAX_OFFSET_S:g} s of the server's."
    return "failed", f"{describe_offset(offset_s)} the server's. Run chronyd on both, with one time source."
