"""The tables of nccl-tests."""

import re
from typing import Any

from fabriclens.formats.parsed import Origin, Parsed

_RANK = re.compile(r"# +Rank +(\d{1,7}) .*Pid +(\d{1,9}) on +(\S+) device +(\d{1,4})")
_NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]\d{1,2})?)"
# Older versions have no root column, and some tests no reduction.
_ROW = re.compile(
    rf"(\d{{1,18}}) +\d+ +([a-z]\w*) +(?:[a-z]+ +)?(?:-?\d+ +)?"
    rf"{_NUMBER} +{_NUMBER} +{_NUMBER} +\S+ +{_NUMBER} +{_NUMBER} +{_NUMBER} +\S+\s*$"
)
_AVERAGE = re.compile(rf"# Avg bus bandwidth *: *{_NUMBER}")


class Benchmark:
    def __init__(self) -> None:
        self._runs: list[dict[str, Any]] = []
        self._name: str | None = None
        self._inside = False
        self._skipped = 0

    def feed(self, line: str) -> bool:
        if "# Collective test starting:" in line:
            self._name = line.split()[-1]
        elif "# nThread " in line:
            self._runs.append({"test": self._name, "ranks": {}, "rows": [], "average_busbw_gbs": None})
            self._name, self._inside = None, True
        elif not self._inside or "NCCL " in line:
            return False
        elif found := _RANK.search(line):
            self._runs[-1]["ranks"][found[1]] = {
                "host": found[3],
                "pid": int(found[2]),
                "device": int(found[4]),
            }
        elif found := _ROW.search(line):
            measures = dict(
                zip(("time_us", "algbw_gbs", "busbw_gbs"), map(float, found.groups()[2:]), strict=False)
            )
            self._runs[-1]["rows"].append({"bytes": int(found[1]), "type": found[2], **measures})
        elif found := _AVERAGE.search(line):
            self._runs[-1]["average_busbw_gbs"], self._inside = float(found[1]), False
        else:
            self._skipped += bool(re.match(r"\s*\d+ +\d+ ", line))
        return True

    def whole(self, origin: Origin) -> Parsed:
        """The rows are the out-of-place results."""
        parsed = Parsed("nccl-tests", details={"runs": self._runs}, skipped=self._skipped)
        ranks = {int(rank): place["host"] for run in self._runs for rank, place in run["ranks"].items()}
        parsed.records["placements"] = [
            {**origin.in_step, "host": host, "rank": r} for r, host in ranks.items()
        ]
        return parsed
