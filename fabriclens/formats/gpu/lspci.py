"""GPUs and NICs on a narrow link, in the output of `lspci -vv`."""

import re

from fabriclens.formats.logs.lines import Line
from fabriclens.formats.logs.messages import Message

_DEVICE = re.compile(r"((?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.\d) ([\w -]+)(?: \[\w+\])?: (.*)")
_CARRIES_THE_JOB = re.compile(r"(?i)3D controller|VGA.*NVIDIA|Infiniband|Ethernet.*Mellanox|Processing accel")
# Not the speed: an idle GPU lowers that.
_WIDTH = re.compile(r"\s+Lnk(Cap|Sta):.*Width x(\d{1,2})")


class PciListing:
    def __init__(self) -> None:
        self._device: re.Match[str] | None = None
        self._can_do = 0

    def feed(self, line: Line) -> Message | None:
        if device := _DEVICE.match(line.text):
            self._device, self._can_do = device if _CARRIES_THE_JOB.search(device[0]) else None, 0
        elif self._device and (width := _WIDTH.match(line.text)):
            if width[1] == "Cap":
                self._can_do = int(width[2])
            elif 0 < int(width[2]) < self._can_do:
                address, _, name = self._device.groups()
                text = f"{address} ({name[:60]}) runs on x{width[2]} lanes, and can do x{self._can_do}"
                return Message(line.position, "narrow_pcie_link", text=text, host=line.host, subject=address)
        return None
