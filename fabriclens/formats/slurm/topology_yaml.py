"""topology.yaml and `scontrol show topoconf`, from Slurm 25.05: several named topologies in one file."""

import re
from typing import Annotated

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.shapes import JsonObject, at, checked
from fabriclens.formats.slurm.entries import expand_hosts
from fabriclens.formats.slurm.topology import Layout, sketch
from fabriclens.model.errors import BadInputError

_FORMAT = "Slurm's topology.yaml"
# Generators that sort the keys put a long list of blocks before the name.
_ENTRY = re.compile(r"""[\s{,]["']?(?:topology|block_sizes)["']? *:""")
_KIND = re.compile(r"""[\s{,]["']?(?:tree|block|flat|ring|torus3d)["']? *:""")
_LIST = re.compile(r"(?:[ \t]*(?:[#%].*|---.*)?\r?\n)* *-\s")
_NULLS = ("", "~", "null", "Null", "NULL")
MAX_DEPTH = 12  # a torus's regions, the deepest, lie at 8


class _Group(JsonObject):
    name: Annotated[str, at("switch", "block", "ring", "name")]
    nodes: str = ""
    children: str = ""


class _Region(JsonObject):
    nodes: str = ""


class _Torus(_Group):
    regions: tuple[_Region, ...] = ()


class _Topology(JsonObject):
    topology: str
    cluster_default: bool = False
    switches: Annotated[tuple[_Group, ...], at("tree.switches")] = ()
    blocks: Annotated[tuple[_Group, ...], at("block.blocks")] = ()
    block_sizes: Annotated[tuple[int, ...], at("block.block_sizes")] = ()
    rings: Annotated[tuple[_Group, ...], at("ring.rings")] = ()
    toruses: Annotated[tuple[_Torus, ...], at("torus3d.toruses")] = ()
    flat: object = None

    @property
    def kind(self) -> str:
        kinds = {"tree": self.switches, "block": self.blocks, "ring": self.rings, "torus3d": self.toruses}
        is_flat = self.flat is not None and str(self.flat).lower() not in ("false", "no")
        return next((kind for kind, groups in kinds.items() if groups), "flat" if is_flat else "")

    @property
    def host_lists(self) -> list[str]:
        groups = (*self.switches, *self.blocks, *self.rings, *self.toruses)
        return [it.nodes for it in groups] + [it.nodes for torus in self.toruses for it in torus.regions]


def is_topology_yaml(head: str) -> bool:
    return bool(_LIST.match(head) and _ENTRY.search(head) and _KIND.search(head))


def read_topology_yaml(text: str, origin: Origin) -> Parsed:
    listed = checked(tuple[_Topology, ...], _document(text), _FORMAT)
    whole, hosts, notes = Layout(), list[str](), []
    for topology in sorted(listed, key=lambda topology: not topology.cluster_default):
        try:
            hosts += [host for nodes in topology.host_lists for host in expand_hosts(nodes)]
            added = _add(topology, whole)
        except ValueError as error:
            raise BadInputError(f"topology {topology.topology} has a bad host list: {error}") from None
        if not added:
            notes.append(f"Topology {topology.topology} is left out, as an earlier one places its nodes.")
    if not whole.switches:
        notes.append("None of its topologies is a tree, so it says nothing of switches.")
    parsed = sketch(whole, origin, hosts)
    parsed.notes = notes
    parsed.details["topologies"] = [
        {"name": it.topology, "type": it.kind or None, "default": it.cluster_default} for it in listed
    ]
    return parsed


def _add(topology: _Topology, whole: Layout) -> bool:
    """Topologies may be other views of the same nodes, which must not hang under two switches."""
    own = Layout(blocks={block.name: list(expand_hosts(block.nodes)) for block in topology.blocks})
    for switch in topology.switches:
        own.add_switch(switch.name, switch.nodes, switch.children)
    on_switches, in_blocks = set(whole.under_switches("hosts")), set(whole.in_blocks)
    if on_switches.intersection(own.under_switches("hosts")) or in_blocks.intersection(own.in_blocks):
        return False
    taken = {*whole.switches, *whole.blocks}

    def named(name: str) -> str:
        """A name is unique only within its topology."""
        return f"{topology.topology}-{name}" if name in taken else name

    for name, members in own.switches.items():
        below = members.get("switches")
        whole.switches[named(name)] = {"switches": list(map(named, below))} if below else members
    whole.blocks |= {named(name): hosts for name, hosts in own.blocks.items()}
    whole.block_sizes = whole.block_sizes or list(topology.block_sizes)
    return True


def _document(text: str) -> object:
    """With every value as text: YAML would read a switch 010 as 8, and a node `no` as false."""
    # Only here: the agent's install lacks it.
    import yaml

    def plain(node: yaml.Node | None, depth: int) -> object:
        if depth > MAX_DEPTH or id(node) in seen:
            raise BadInputError(f"not in the shape of {_FORMAT}: it has aliases, or is nested too deeply")
        seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            return {str(plain(key, depth + 1)): plain(value, depth + 1) for key, value in node.value}
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        return None if node is None or node.value in _NULLS else node.value

    seen: set[int] = set()
    try:
        return plain(yaml.compose(text, yaml.BaseLoader), 0)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInputError(f"not valid YAML, or cut short: {' '.join(str(error).split())[:200]}") from None
