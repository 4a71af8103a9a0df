"""Whether Fabric Manager runs where there are NVSwitches. Before Hopper, the GPUs do not say."""

from pathlib import Path

from fabriclens.formats.small_files import names_in, text_of

SEARCH_EVERY_S = 60
_NAME = "nv-fabricmanage"  # The kernel keeps 15 characters.


class FabricManager:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._pid: str | None = None
        self._search_at = 0.0

    def _name(self, pid: str) -> str:
        return text_of(self._proc / pid / "comm").strip()

    def is_stopped(self, now: float) -> bool:
        # Whoever cannot see the kernel's first thread cannot see all processes either.
        if not names_in(self._proc / "driver/nvidia-nvswitch/devices") or self._name("2") != "kthreadd":
            return False
        if self._pid and self._name(self._pid) == _NAME:
            return False
        if self._pid or now >= self._search_at:
            pids = filter(str.isdecimal, names_in(self._proc))
            self._pid = next((pid for pid in pids if self._name(pid) == _NAME), None)
            self._search_at = now + SEARCH_EVERY_S
        return not self._pid
