"""Addresses of the dashboard's views."""

from urllib.parse import urlencode

from fabriclens.model.answers.verdict import Location
from fabriclens.model.times import moment


def link(path: str, **parameters: str | float | None) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return path + (f"?{urlencode(given, safe=':')}" if given else "")


def stamp(seconds: float) -> str:
    return f"{moment(max(0, round(seconds))):%Y-%m-%dT%H:%M:%SZ}"


def place_link(place: Location, **parameters: str | float | None) -> str:
    if place.port:
        return link("/port", device=place.device, port=place.port, **parameters)
    return link("/fabric", device=place.device, **parameters)
