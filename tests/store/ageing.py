import time

from fabriclens.store.elapsed_hours import hour_of, note_hours
from fabriclens.store.retention import Retention


def keep_house_until(engine, until, rollup_days=365):
    """As a server that runs from now until then."""
    note_hours(engine, range(hour_of(time.time()), hour_of(until)))
    Retention(engine).apply(14, rollup_days, until)
