"""The lines that one job prints, in one file or many, handed to each reader that may know them."""

from datetime import tzinfo

from fabriclens.formats.nccl.debug_lines import DebugLines
from fabriclens.formats.nccl.inspector import Inspector
from fabriclens.formats.nccl.watchdog import Watchdog
from fabriclens.formats.parsed import without_colour
from fabriclens.formats.stamps import iso_stamp

# A line of Inspector's with a trace of every channel is the longest that matters.
LONGEST_LINE = 64_000


class JobOutput:
    def __init__(self, zone: tzinfo | None = None) -> None:
        self.nccl, self.inspector, self.watchdog = DebugLines(), Inspector(), Watchdog()
        self.latest_stamp: float | None = None
        self._zone = zone

    def feed(self, line: str) -> tuple[str | None, str, float | None]:
        """The format that took the line if any did, the plain line, and its time."""
        line = without_colour(line[:LONGEST_LINE])
        if self.inspector.feed(line):
            return "nccl-inspector", line, None
        stamp = iso_stamp(line, self._zone)
        self.latest_stamp = stamp or self.latest_stamp
        if self.nccl.feed(line, stamp):
            return "nccl-log", line, stamp
        return "torch-watchdog" if self.watchdog.feed(line, stamp) else None, line, stamp
