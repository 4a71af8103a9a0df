"""The times that log lines and reports carry.

Not with dateutil: it takes 14 µs for an ISO stamp against 0.4 µs, on every line of a log, and it cannot
find the year that syslog leaves out.
"""

import re
from contextlib import suppress
from datetime import datetime, tzinfo

from fabriclens.model.times import LATEST_S, UNIT_S

_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d(?!\d))?")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NAMED_MONTH = re.compile(rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d:\d\d:\d\d(?:\.\d+)?)(?: (\d{{4}})\b)?")
_LEAP_EVERY_YEARS = 4  # so far back lies the last 29 February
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
            first = time.timestamp()
            seconds = in_turn(first, max(first, time.replace(fold=1).timestamp()), after)
            return seconds if 0 <= seconds <= LATEST_S else None
    return None


def any_stamp(text: str, zone: tzinfo | None, before: float, after: float = 0) -> float | None:
    """Also as ctime and syslog write them. Without a year, at most a day later than `before`."""
    if not (found := _NAMED_MONTH.search(text, 0, PREFIX_LENGTH)):
        return iso_stamp(text, zone, after)
    within_year = f"{_MONTHS.index(found[1]) + 1:02}-{int(found[2]):02} {found[3]}"
    if found[4]:
        return iso_stamp(f"{found[4]}-{within_year}", zone, after)
    this_year = datetime.fromtimestamp(before, zone).year
    years = range(this_year + 1, this_year - _LEAP_EVERY_YEARS - 1, -1)
    stamps = (iso_stamp(f"{year}-{within_year}", zone, after) for year in years)
    return next((stamp for stamp in stamps if stamp is not None and stamp <= before + UNIT_S["d"]), None)
