"""Write topology.conf for Slurm's tree plugin."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from fabriclens.formats.slurm.host_lists import fold_hosts
from fabriclens.model import units
from fabriclens.model.answers.topology_report import Branch


def hosts_in(branches: Sequence[Branch]) -> Iterator[str]:
    for branch in branches:
        yield from branch.hosts
        yield from hosts_in(branch.branches)


def topology_lines(
    roots: Sequence[Branch], spelled: Mapping[str, str], uncabled: Collection[str]
) -> list[str]:
    """Only the hosts in `spelled` are written. Slurm runs no job on a node that is under no switch."""
    lines: list[str] = []
    taken: set[str] = set()

    def define(wanted: str, members: str, switches: Sequence[str] = ()) -> str:
        name = re.sub(r"[^\w-]", "_", wanted, flags=re.ASCII).strip("-")[:50] or "switch"
        # Slurm would read these as a number that it cannot hold.
        name += "_" * bool(re.search(r"\d{10}$|^\d+$", name))
        while name in taken:
            name += "_"
        taken.add(name)
        if list(switches) not in ([], [name]):
            lines.append(f"# {units.printable(units.listing(switches, 8))}.")
        lines.append(f"SwitchName={name} {members}")
        return name

    def write(branch: Branch) -> str | None:
        hosts = fold_hosts(spelled[host] for host in branch.hosts if host in spelled)
        below = fold_hosts([name for child in branch.branches if (name := write(child))])
        if not hosts and not below:
            return None
        members = f"Nodes={hosts}" if hosts else f"Switches={below}"
        return define(next(iter(branch.switches), "fabric"), members, branch.switches)

    tops = [name for root in roots if (name := write(root))]
    if tops and uncabled:
        lines.append("# The cabling of these nodes is not known.")
        apart = define("uncabled", f"Nodes={fold_hosts(uncabled)}")
        if len(tops) == 1:
            define("cluster", f"Switches={tops[0]},{apart}")
    return lines
