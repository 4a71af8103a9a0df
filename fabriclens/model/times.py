"""Times are Unix seconds in Python, whole microseconds in the store, and ISO 8601 in answers."""

import math
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fabriclens.model.errors import BadInputError

MICROS = 1_000_000
# The year 2200. Anything later is nearly always milliseconds given as seconds.
LATEST_S = 7_258_118_400
UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_EPOCH = datetime.fromtimestamp(0, UTC)


def to_micros(seconds: float) -> int:
    return round(seconds * MICROS)


def parse_micros(value: object) -> int:
    """Read Unix seconds, or ISO 8601 with a zone. Raises ValueError with the cause."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            try:
                value = datetime.fromisoformat(str(value).strip().upper().replace(" UTC", "Z"))
            except ValueError:
                raise ValueError("is neither Unix seconds nor an ISO 8601 time") from None
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise ValueError("has no time zone; add Z or an offset such as +01:00")
        micros = (value - _EPOCH) // timedelta(microseconds=1)
    elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        micros = to_micros(max(-1, min(value, LATEST_S + 1)))
    else:
        raise ValueError("is not a time")
    if not 0 <= micros <= LATEST_S * MICROS:
        raise ValueError("is not between 1970 and 2200; Unix times are in seconds")
    return micros


def parse_age(text: str) -> float | None:
    """The seconds of a text such as 90m; None for any other text."""
    age = re.fullmatch(r"-?([0-9]+(?:\.[0-9]+)?)([smhd])", text)
    return float(age[1]) * UNIT_S[age[2]] if age else None


def moment(seconds: float) -> datetime:
    return _EPOCH + timedelta(microseconds=to_micros(seconds))


def clock(seconds: float) -> str:
    return f"{moment(round(seconds)):%H:%M:%S}"


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInputError(
            f"time zone {name}: not a known zone; use a name such as UTC or Europe/Paris"
        ) from None
