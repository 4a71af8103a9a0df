"""A view's address: its page, its time range, and its other choices."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl

from fabriclens.model.errors import BadInputError
from fabriclens.model.times import MICROS, parse_age, parse_micros


@dataclass(frozen=True)
class Address:
    path: str
    given: Mapping[str, str]
    now: float

    @classmethod
    def parse(cls, url: str, now: float) -> "Address":
        path, _, query = url.partition("?")
        address = cls(path.rstrip("/") or "/", dict(parse_qsl(query)), now)
        start, end = address.time("from"), address.time("to")
        if start is not None and end is not None and start >= end:
            raise BadInputError("the range's start must be earlier than its end")
        return address

    def time(self, name: str) -> float | None:
        """An age such as 2h, Unix seconds, or ISO 8601, which is in UTC unless it says otherwise."""
        if not (text := self.given.get(name, "").strip()) or text == "now":
            return None
        if (age := parse_age(text)) is not None:
            return max(0, self.now - age)
        for spelling in (text, f"{text}Z", f"{text}T00:00Z"):
            try:
                return parse_micros(spelling) / MICROS
            except ValueError:
                continue
        raise BadInputError(
            f"'{text}' is no time; write an age such as 2h, or a UTC time such as 2026-12-01 10:00"
        )

    def needed(self, name: str) -> str:
        if name not in self.given:
            raise BadInputError(f"the address names no {name}")
        return self.given[name]
