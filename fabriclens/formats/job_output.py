"""The lines that one job prints, in one file or many, handed to each reader that may know them."""

import re
from datetime import tzinfo

from fabriclens.formats.nccl.debug_lines import DebugLines
from fabriclens.formats.nccl.inspector import Inspector
from fabriclens.formats.nccl.watchdog import Watchdog
from fabriclens.formats.parsed import without_colour
from fabriclens.formats.stamps import iso_stamp

# A line of Inspector's with a trace of every channel is the longest that matters.
LONGEST_LINE = 64_000
# What a container runtime puts before each line of a pod's log.
_RUNTIME_PREFIX = re.compile(r"(\d{4}-\S{15,35}) std(?:out|err) [FP] ")


def plain_line(line: str) -> tuple[str, float | None]:
    """As the job wrote it, without colours; and when a container runtime took it down."""
    prefix = _RUNTIME_PREFIX.match(line)
    return without_colour(line[prefix.end() if prefix else 0 :]), iso_stamp(
        prefix[1], None
    ) if prefix else None


class JobOutput:
    def __init__(self, zone: tzinfo | None = None) -> None:
        self.nccl, self.inspector, self.watchdog = DebugLines(), Inspector(), Watchdog()
        self.latest_stamp: float | None = None
        self._zone = zone

    def feed(self, line: str) -> tuple[str | None, str, float | None]:
        """The format that took the line if any did, the plain line, and its time."""
        line, logged = plain_line(line[:LONGEST_LINE])
        if self.inspector.feed(line):
            return "nccl-inspector", line, None
        stamp = logged or iso_stamp(line, self._zone)
        self.latest_stamp = stamp or self.latest_stamp
        if self.nccl.feed(line, stamp):
            return "nccl-log", line, stamp
        return "torch-watchdog" if self.watchdog.feed(line, stamp) else None, line, stamp
