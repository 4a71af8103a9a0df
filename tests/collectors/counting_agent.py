"""The agent's own loop, with a collector whose rows are numbered. Its ledger says how many are spooled."""

import sys
from pathlib import Path

from fabriclens.collectors.base import Collector, Reading
from fabriclens.collectors.runtime.loop import run_collectors
from fabriclens.config import Config
from tests.support import T0

PORTS = 8


def main(name, folder, server):
    ledger = folder / f"{name}.ledger"
    ledger.touch()
    number, handed_over = ledger.stat().st_size, False

    def read(now):
        nonlocal number, handed_over
        if handed_over:
            with ledger.open("a") as file:
                file.write(".")
            number += 1
        # After a kill, the last poll may or may not have been spooled, so it is always made again.
        elif not (folder / f"{name}.finished").exists():
            return poll()
        if (folder / "stop").exists():
            (folder / f"{name}.finished").touch()
            handed_over = False
            return Reading()
        return poll()

    def poll():
        nonlocal handed_over
        handed_over = True
        sample = {"ts": T0 + number, "interval_s": 1, "device": name, "tx_bytes": number}
        return Reading({"port_samples": [sample | {"port": str(port)} for port in range(PORTS)]})

    run_collectors([Collector("count", 0.1, read)], Config(state=folder), server, source="agent", name=name)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
