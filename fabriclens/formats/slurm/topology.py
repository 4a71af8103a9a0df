"""topology.conf and `scontrol show topology`. They name no ports, so their links are only a sketch."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.model.records import Record

DEFINITION = re.compile(r"^\s*(SwitchName|BlockName)=", re.MULTILINE | re.IGNORECASE)


@dataclass
class Layout:
    """Raises ValueError for a bad host list."""

    switches: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)
    block_sizes: list[int] = field(default_factory=list)

    def add_switch(self, name: str, nodes: str, children: str) -> None:
        # scontrol lists every node below an upper switch too.
        below = list(expand_hosts(children))
        self.switches[name] = {"switches": below} if below else {"hosts": list(expand_hosts(nodes))}

    def under_switches(self, kind: str) -> list[str]:
        return [name for members in self.switches.values() for name in members.get(kind, ())]

    @property
    def in_blocks(self) -> list[str]:
        return [host for hosts in self.blocks.values() for host in hosts]


def sketch(layout: Layout, origin: Origin, other_hosts: Iterable[str] = ()) -> Parsed:
    parsed = Parsed("slurm-topology", details=dict(vars(layout)))
    roles = dict.fromkeys((*layout.switches, *layout.under_switches("switches")), "switch")
    roles |= dict.fromkeys((*layout.under_switches("hosts"), *layout.in_blocks, *other_hosts), "host")
    parsed.records["devices"] = [{"device": device, "role": role} for device, role in roles.items()]
    plan: Record = {"planned": 1, "medium": "sketch", "observed": origin.time}
    parsed.records["links"] = [
        {"device": switch, "port": f"to-{below}", "peer_device": below, "peer_port": f"to-{switch}", **plan}
        for switch, members in layout.switches.items()
        for below in members.get("switches") or members["hosts"]
    ]
    return parsed


def read_topology(text: str, origin: Origin) -> Parsed:
    layout, skipped = Layout(), 0
    for line in re.sub(r"\\\r?\n", "", text).splitlines():
        fields = {key.lower(): value for key, value in re.findall(r"(\w+)=(\S+)", line.partition("#")[0])}
        try:
            if "switchname" in fields:
                layout.add_switch(fields["switchname"], fields.get("nodes", ""), fields.get("switches", ""))
            elif "blockname" in fields:
                layout.blocks[fields["blockname"]] = list(expand_hosts(fields.get("nodes", "")))
            elif "blocksizes" in fields:
                layout.block_sizes = [int(size) for size in fields["blocksizes"].split(",")]
            else:
                skipped += bool(line.partition("#")[0].strip())
        except ValueError:
            skipped += 1
    parsed = sketch(layout, origin)
    parsed.skipped = skipped
    return parsed
