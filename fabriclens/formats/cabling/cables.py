"""The cables of any plan, as links. A breakout cable is a link for each of its legs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.model import units
from fabriclens.model.records import Record


class End(NamedTuple):
    device: str
    port: str

    def __str__(self) -> str:
        return f"{self.device} {self.port}"


class Cable(NamedTuple):
    near: tuple[End, ...]
    far: tuple[End, ...]
    gbps: float | None = None
    """Of one leg."""


def _legs(cable: Cable, cables_on: Counter[str]) -> Iterator[tuple[End, End]]:
    """No plan says what a switch calls the lanes of a port, so they get names that no real port has."""
    trunk, legs = sorted(
        (sorted(cable.near), sorted(cable.far)),
        key=lambda ends: (len({end.device for end in ends}), len(ends), -cables_on[ends[0].device], ends),
    )
    if len(trunk) == len(legs) == 1:
        yield trunk[0], legs[0]
    elif len({end.device for end in trunk}) == 1:
        name = "+".join(end.port for end in trunk)
        yield from ((End(trunk[0].device, f"{name}/leg{n}"), leg) for n, leg in enumerate(legs, start=1))


def planned(format_: str, cables: Sequence[Cable], origin: Origin, skipped: int = 0) -> Parsed:
    cables_on = Counter(end.device for cable in cables for end in (*cable.near, *cable.far))
    # A list may give each cable from both ends.
    unique: dict[tuple[End, End], float | None] = {}
    unpaired: list[str] = []
    for cable in cables:
        legs = {(min(ends), max(ends)): cable.gbps for ends in _legs(cable, cables_on)}
        unique |= legs
        unpaired += [str(min(*cable.near, *cable.far))] * (not legs)
    links: list[Record] = [
        {"device": a.device, "port": a.port, "peer_device": b.device, "peer_port": b.port, "gbps": gbps}
        | {"planned": 1, "observed": origin.time}
        for (a, b), gbps in unique.items()
    ]
    parsed = Parsed(format_, {"links": links}, {"links": len(links)}, skipped + len(set(unpaired)))
    uses = Counter(end for ends in unique for end in ends)
    if twice := [str(end) for end, count in uses.items() if count > 1]:
        parsed.notes.append(f"The plan puts more than one cable on {units.listing(twice)}.")
    if unpaired:
        parsed.notes.append(
            f"The cable on {units.listing(sorted(set(unpaired)))} has several devices at both ends, "
            "so its legs cannot be paired."
        )
    return parsed
