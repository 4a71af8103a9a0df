"""Files under /proc and /sys, which vanish with their process or device."""

import re
from pathlib import Path

from fabriclens.formats.small_files import read_small


def text_of(file: Path | str) -> str:
    """Empty if the file is gone, or switched off in the kernel."""
    try:
        return read_small(file)
    except OSError:
        return ""


def leading_number(text: str) -> float | None:
    found = re.match(r"\s*(\d+(?:\.\d+)?)", text)
    return float(found[1]) if found else None
