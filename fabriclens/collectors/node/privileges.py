"""The optional capabilities, and what each adds."""

import re
from dataclasses import dataclass
from pathlib import Path

from fabriclens.formats.small_files import text_of


@dataclass(frozen=True)
class Privilege:
    names: str
    bits: tuple[int, ...]
    adds: str

    @property
    def held(self) -> bool:
        effective = re.search(r"^CapEff:\s*(\w+)", text_of(Path("/proc/self/status")), re.MULTILINE)
        return bool(effective and all(int(effective[1], 16) >> bit & 1 for bit in self.bits))

    @property
    def remedy(self) -> str:
        return f"To see {self.adds}, give the agent AmbientCapabilities={self.names}."


PROCESSES = Privilege(
    "CAP_SYS_PTRACE CAP_DAC_READ_SEARCH", (19, 2), "the ranks, settings and log names of other users' jobs"
)
LOGS = Privilege("CAP_SETUID CAP_SETGID CAP_KILL", (7, 6, 5), "other users' step times and NCCL logs")
KERNEL_LOG = Privilege("CAP_SYSLOG", (34,), "Xids where kernel.dmesg_restrict is 1")
PRIVILEGES = (PROCESSES, LOGS, KERNEL_LOG)
