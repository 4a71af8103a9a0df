"""The EFA devices behind each of NCCL's numbers, from the lines of aws-ofi-nccl.

The plugin joins up to four NICs into one of NCCL's devices. It names only the first, and gives the
PCI addresses of all.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w+).*\(found (\d{1,4}) nics\)")
_MEMBER = re.compile(
    r"NET/OFI NIC group (\d{1,4}) device #(\d{1,4}) ([0-9a-f]{4}):([0-9a-f]{2}):([0-9a-f]{2})\.0"
)
_GUID = re.compile(r"NET/OFI GUID (?:of ([\w.-]+):|for dev\[(\d{1,4})\])")
# NCCL's own line, which needs NET in NCCL_DEBUG_SUBSYS.
_NAMED = re.compile(r"NET/([^:]+) : GPU Direct RDMA \w+ for HCA (\d{1,4}) '([\w.-]+)'")


def is_libfabric(network: str) -> bool:
    return network in ("AWS Libfabric", "Libfabric", "OFI")


@dataclass
class EfaDevices:
    """Of one process."""

    count: int = 0
    """0 under another provider, whose devices are no ports of the host."""
    names: dict[int, str] = field(default_factory=dict)
    groups: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    last_named: str | None = None

    def feed(self, text: str) -> None:
        if found := _PROVIDER.match(text):
            self.count = int(found[2]) if found[1] == "efa" else 0
        elif found := _MEMBER.match(text):
            domain, bus, slot = (int(part, 16) for part in found.groups()[2:])
            # As rdma-core's udev rule names it.
            self.groups[int(found[1])][int(found[2])] = f"rdma{f'P{domain}' * bool(domain)}p{bus}s{slot}"
        elif found := _GUID.match(text):
            if found[2] and self.last_named:
                self.names.setdefault(int(found[2]), self.last_named)
            self.last_named = found[1]
        elif (found := _NAMED.match(text)) and is_libfabric(found[1]):
            self.names[int(found[2])] = found[3]

    def nics(self, device: int) -> list[str]:
        """All of them or none: a wrong or partial list would hide the ports that the job does use."""
        if not self.count or device not in self.names:
            return []
        if len(self.names) == self.count:
            return [self.names[device]]
        is_whole = sum(map(len, self.groups.values())) == self.count
        own = next((group for group in self.groups.values() if self.names[device] in group.values()), {})
        return sorted(own.values()) if is_whole else []
