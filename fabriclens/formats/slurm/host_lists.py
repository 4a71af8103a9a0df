"""Write names as Slurm's host lists."""

import re
from collections import defaultdict
from collections.abc import Iterable

from fabriclens.model.ranges import pieces


def is_listable(name: str) -> bool:
    """Any other would be taken for a list, an option or a comment."""
    return bool(re.fullmatch(r"\w[\w.-]*", name, re.ASCII))


def fold_hosts(names: Iterable[str]) -> str:
    """Only a number that ends the name is folded: older versions read no other."""
    plain: list[str] = []
    numbered: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(set(filter(is_listable, names))):
        if found := re.fullmatch(r"(.*\D)(\d{1,9})", name):
            numbered[found[1]][len(found[2])].append(int(found[2]))
        else:
            plain.append(name)
    for prefix, by_width in numbered.items():
        ranges = [
            "-".join(end.zfill(width) for end in piece.split("-"))
            for width, numbers in sorted(by_width.items())
            for piece in pieces(numbers)
        ]
        listed = ",".join(ranges)
        plain.append(prefix + (listed if listed.isdecimal() else f"[{listed}]"))
    return ",".join(sorted(plain))
