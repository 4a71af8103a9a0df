"""What NetBox's lists of cables say beyond their ends: its export, and the CSV that it imports."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from fabriclens.formats.cabling.cables import Cable, End

EXPORT_TITLES = frozenset({"termination a", "termination b"})
IMPORT_TITLES = frozenset({"side_a_name", "side_b_name"})
_PANEL_TYPES = ("dcim.frontport", "dcim.rearport")
# The export does not say what a termination is.
_POWER_OR_CONSOLE = re.compile(
    r"(?:psu?|pwr|power|pem|outlet|con|console|serial|tty)(?![a-z])", re.IGNORECASE
)
# After a port stands its label, and after a device its asset tag.
_LABEL = re.compile(r" \([^()]*(?:\([^()]*\)[^()]*)*\)(?=,|$)")
_UNNAMED_DEVICE = re.compile(r".+ .+ \(\d+\)")


def exported_ends(devices: str, ports: str) -> tuple[End, ...]:
    """A breakout's cells list several, in no order. Empty if they cannot be paired."""
    owners, names = (_LABEL.sub("", cell).split(",") for cell in (devices, ports))
    if _UNNAMED_DEVICE.fullmatch(devices) or min(len(owners), len(set(names))) > 1:
        return ()
    return tuple(End(owner, name) for owner in owners for name in dict.fromkeys(names) if owner and name)


def why_left_out(row: Mapping[str, str]) -> str | None:
    types = {row.get(f"side_{side}_type", "").lower() for side in "ab"}
    if (
        not types <= {"", "dcim.interface", *_PANEL_TYPES}
        or row.get("type", "").lower() == "power"
        or any(_POWER_OR_CONSOLE.match(row.get(title, "")) for title in EXPORT_TITLES)
    ):
        return "not_of_the_network"
    return "not_connected" if row.get("status", "").lower() in ("planned", "decommissioning") else None


def panels_by_type(row: Mapping[str, str]) -> set[str]:
    sides = (side for side in "ab" if row.get(f"side_{side}_type", "").lower() in _PANEL_TYPES)
    return {row.get(f"side_{side}_device", "") for side in sides}


def panels_by_use(cables: Sequence[Cable]) -> set[str]:
    """NetBox allows one cable on a port, so a name with two is that of a front and of a rear port."""
    uses = Counter(end for ends in {frozenset((*c.near, *c.far)) for c in cables} for end in ends)
    return {end.device for end, count in uses.items() if count == 2}
