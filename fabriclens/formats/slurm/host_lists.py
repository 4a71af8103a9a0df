"""Write names as Slurm's host lists."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ClusterShell.RangeSet import RangeSet


def is_listable(name: str) -> bool:
    """Any other would be taken for a list, an option or a comment."""
    return bool(re.fullmatch(r"\w[\w.-]*", name, re.ASCII))


def fold_hosts(names: Iterable[str]) -> str:
    """Only a number that ends the name is folded: older versions read no other."""
    # Not with NodeSet, which writes n[1-2]-ib, and takes 11 s for 8,000 names such as r12n03.
    listed: list[str] = []
    by_prefix: dict[str, RangeSet] = defaultdict(RangeSet)
    for name in set(filter(is_listable, names)):
        if found := re.fullmatch(r"(.*\D)(\d{1,9})", name):
            by_prefix[found[1]].add(found[2])
        else:
            listed.append(name)
    for prefix, numbers in by_prefix.items():
        listed.append(f"{prefix}[{numbers}]" if len(numbers) > 1 else f"{prefix}{numbers}")
    return ",".join(sorted(listed))
