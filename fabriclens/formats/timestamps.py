"""The times that log lines and reports carry."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo

from fabriclens.model.times import LATEST_S

_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d(?!\d))?")
_NAMED_MONTH = re.compile(r"([A-Z][a-z]{2}) +(\d\d?) (\d\d:\d\d:\d\d(?:\.\d+)?)(?: (\d{4})\b)?")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
# Further into a line, a date is more likely part of a path or a message.
PREFIX_LENGTH = 120
# The lines of several processes may come this much out of order.
OUT_OF_ORDER_S = 300


def in_turn(first: float, second: float, after: float) -> float:
    """Of the two readings of a time in the hour that comes twice when daylight saving ends."""
    return second if first < after - OUT_OF_ORDER_S else first


def iso_stamp(text: str, zone: tzinfo | None, after: float = 0) -> float | None:
    """`after` is the time of the line before."""
    if found := _ISO.search(text, 0, PREFIX_LENGTH):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(found[0])
            time = time.replace(tzinfo=time.tzinfo or zone)
            seconds = in_turn(
                time.timestamp(), max(time.timestamp(), time.replace(fold=1).timestamp()), after
            )
            return seconds if 0 <= seconds <= LATEST_S else None
    return None


def _yearless_stamp(
    month: int, day: int, clock: str, zone: tzinfo | None, before: float, after: float
) -> float | None:
    """In the latest year that puts it no later than a day after `before`."""
    year = datetime.fromtimestamp(before, zone).year
    for earlier in range(-1, 5):
        stamp = iso_stamp(f"{year - earlier}-{month:02d}-{day:02d} {clock}", zone, after)
        if stamp is not None and stamp <= before + 86_400:
            return stamp
    return None


def any_stamp(text: str, zone: tzinfo | None, before: float, after: float = 0) -> float | None:
    """Also as ctime and syslog write them."""
    found = _NAMED_MONTH.search(text, 0, PREFIX_LENGTH)
    if not found or found[1] not in _MONTHS:
        return iso_stamp(text, zone, after)
    month, day = _MONTHS.index(found[1]) // 3 + 1, int(found[2])
    if found[4]:
        return iso_stamp(f"{found[4]}-{month:02d}-{day:02d} {found[3]}", zone, after)
    return _yearless_stamp(month, day, found[3], zone, before, after)
