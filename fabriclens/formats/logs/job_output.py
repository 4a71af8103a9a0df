"""The readers of a job's output that look across its files."""

from fabriclens.formats.logs.lines import Line
from fabriclens.formats.nccl.debug_lines import DebugLines
from fabriclens.formats.nccl.inspector import Inspector
from fabriclens.formats.nccl.watchdog import Watchdog


class JobOutput:
    def __init__(self) -> None:
        self.nccl, self.inspector, self.watchdog = DebugLines(), Inspector(), Watchdog()

    def feed(self, line: Line) -> str | None:
        """The format that took the line, if any did."""
        if self.inspector.feed(line.plain):
            return "nccl-inspector"
        if self.nccl.feed(line.plain, line.stamp):
            return "nccl-log"
        return "torch-watchdog" if self.watchdog.feed(line) else None
