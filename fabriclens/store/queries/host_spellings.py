"""How the samples spell their hosts."""

from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.series import within

# A source keeps to its spelling, so a short look will do.
LOOK_S = 600


def read_sampled_hosts(engine: Engine, cluster: str, kind: str, start: float, end: float) -> list[str]:
    middle = (start + end) / 2
    window = within(max(start, middle - LOOK_S / 2), min(end, middle + LOOK_S / 2))
    hosts: list[str] = engine.query(f"SELECT DISTINCT host FROM {kind} WHERE {window}", {"cluster": cluster})[
        "host"
    ].to_pylist()
    return hosts
