"""Follow a cable list through its patch panels, which are no devices of the fabric."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from fabriclens.formats.cabling.cables import Cable, End
from fabriclens.model.grouping import grouped

_PANEL = re.compile(r"panel|cassette|shuffle|(?<![a-z])(?:patch|f?pp|[fo]df)(?![a-z])", re.IGNORECASE)
_INTERFACE = re.compile(r"et|en|ib|mlx|hca|swp|[gx]e|gi|te|hu|bmc|mgmt", re.IGNORECASE)
_PANEL_PORT = re.compile(r"(?<![a-z])(?:rear|mpo|mtp)(?![a-z])|rear ?port", re.IGNORECASE)
_FACE = re.compile(r"front|rear|port|(?<![a-z])[fr]p?(?![a-z])|^\W+|\W+$", re.IGNORECASE)


def panels_by_name(cables: Sequence[Cable]) -> set[str]:
    ports = grouped(end for cable in cables for end in (*cable.near, *cable.far))
    return {
        device
        for device, names in ports.items()
        if (_PANEL.search(device) or any(map(_PANEL_PORT.search, names)))
        and not any(map(_INTERFACE.match, names))
    }


def _position(end: End) -> End:
    """Equal for "Front 7", "R07" and "7"."""
    return End(end.device, " ".join(re.findall(r"[a-z]+|[1-9]\d*", _FACE.sub(" ", end.port).lower())))


def through_panels(cables: Sequence[Cable], panels: Collection[str]) -> tuple[list[Cable], list[End]]:
    """The cables from end to end, and the ports whose cable is lost in a panel.

    A list does not say how a panel is wired inside. Only a front and a rear port of one name are joined.
    """

    def is_panel(ends: tuple[End, ...]) -> bool:
        return ends[0].device in panels

    direct = [cable for cable in cables if not is_panel(cable.near) and not is_panel(cable.far)]
    patched = (cable for cable in cables if is_panel(cable.near) or is_panel(cable.far))
    both_ways = dict.fromkeys(c for it in patched for c in (it, Cable(it.far, it.near, it.gbps)))
    leaving = grouped((_position(c.near[0]), c) for c in both_ways if is_panel(c.near) and len(c.near) == 1)
    entering = [cable for cable in both_ways if not is_panel(cable.near)]
    # In a cassette many front ports share a rear port, and rear port 2 is not that of front port 2.
    mated: Counter[str] = Counter()
    for cable in entering:
        mated[cable.far[0].device] += 1 if len(leaving[_position(cable.far[0])]) == 2 else -1
    lost: list[End] = []
    for first in entering:
        path = [first]
        while is_panel(at := path[-1].far) and len(at) == 1 and mated.get(at[0].device, 1) > 0:
            onward = [cable for cable in leaving[_position(at[0])] if cable[:2] != (at, path[-1].near)]
            if len(onward) != 1 or onward[0] in path:
                break
            path += onward
        if is_panel(path[-1].far):
            lost += first.near
        else:
            direct.append(
                Cable(first.near, path[-1].far, min((c.gbps for c in path if c.gbps), default=None))
            )
    return direct, lost
