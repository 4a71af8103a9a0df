"""The tables of nccl-tests."""

import re
from typing import Any

from fabriclens.formats.nccl.debug_lines import NCCL_PREFIX
from fabriclens.formats.parsed import Origin, Parsed, whole_number
from fabriclens.model.messages import Milestone

_RANK = re.compile(r"# +Rank +(\d{1,7}) .*Pid +(\d{1,9}) on +(\S+) device +(\d{1,4})")
_NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]\d{1,2})?)"
# Older versions have no root column, and some tests no reduction.
_ROW = re.compile(
    rf" *(\d{{1,18}}) +\d+ +([a-z]\w*) +(?:[a-z]+ +)?(?:-?\d+ +)?"
    rf"{_NUMBER} +{_NUMBER} +{_NUMBER} +(\S+) +{_NUMBER} +{_NUMBER} +{_NUMBER} +(\S+)(?: +\d{{4}}-.*)?\s*$"
)
_ROW_START = re.compile(r" *\d+ +\d+ +[a-z]")
_AVERAGE = re.compile(rf"# Avg bus bandwidth *: *{_NUMBER}")
_WRONG = re.compile(r"# Out of bounds values *: *(\d{1,18})")


class NcclTests:
    def __init__(self) -> None:
        self._runs: list[dict[str, Any]] = []
        self._name: str | None = None
        self.hosts: set[str] = set()
        self._inside = False
        self._unfinished = ""
        self._skipped = 0

    def feed(self, line: str) -> bool:
        if "# Collective test starting:" in line:
            self._name = line.split()[-1]
        elif "# nThread " in line:
            self._runs.append(
                {"test": self._name, "ranks": {}, "rows": [], "average_busbw_gbs": None, "wrong": 0}
            )
            self._name, self._inside = None, True
        elif not self._inside or not (line := self._before_nccls_line(line)).strip():
            return False
        elif found := _RANK.search(line):
            rank, pid, host, device = found.groups()
            self.hosts.add(host)
            self._runs[-1]["ranks"][rank] = {"host": host, "pid": int(pid), "device": int(device)}
        elif found := _WRONG.search(line):
            self._runs[-1]["wrong"] = int(found[1])
        elif found := _AVERAGE.search(line):
            self._runs[-1]["average_busbw_gbs"], self._inside = float(found[1]), False
            self._begin_row("")
        elif _ROW_START.match(line):
            self._begin_row(line)
        elif self._unfinished and re.fullmatch(r"(?:[\d .e+-]|N/A)+", line):
            self._add_row(f"{self._unfinished} {line}")
        return True

    def _before_nccls_line(self, line: str) -> str:
        """A row is printed in three pieces, and NCCL's own lines land between them."""
        if "CCL " not in line:
            return line
        if not (prefix := NCCL_PREFIX.search(line)):
            return line.partition("NCCL version")[0] if "NCCL version" in line else ""
        # The end of the row may be glued to the host's name.
        name = prefix["host"]
        endings = (name[at:].partition(".")[0] for at in range(len(name)))
        host = next((ending for ending in endings if ending in self.hosts), name)
        return line[: prefix.start() + name.index(host)]

    def _begin_row(self, text: str) -> None:
        self._skipped += bool(self._unfinished)
        self._add_row(text)

    def _add_row(self, text: str) -> None:
        found = _ROW.match(text)
        self._unfinished = "" if found else text
        if found:
            size, data_type, time_us, algbw, busbw, wrong, *_, wrong_in_place = found.groups()
            measures = {"time_us": float(time_us), "algbw_gbs": float(algbw), "busbw_gbs": float(busbw)}
            self._runs[-1]["rows"].append({"bytes": int(size), "type": data_type, **measures})
            self._runs[-1]["wrong"] += (whole_number(wrong) or 0) + (whole_number(wrong_in_place) or 0)

    def whole(self, origin: Origin, file: str) -> Parsed:
        """The rows are the out-of-place results."""
        parsed = Parsed(
            "nccl-tests", details={"runs": self._runs}, skipped=self._skipped + bool(self._unfinished)
        )
        places = {(int(rank), place["host"]) for run in self._runs for rank, place in run["ranks"].items()}
        parsed.records["placements"] = [
            {**origin.in_step, "host": host, "rank": r} for r, host in sorted(places)
        ]
        for number, run in enumerate(self._runs, start=1):
            hosts = ",".join(sorted({place["host"] for place in run["ranks"].values()}))
            label = {"ts": origin.time, **origin.in_step, "run": f"{file} #{number}", "test": run["test"]}
            label |= {"hosts": hosts, "ranks": len(run["ranks"]), "wrong": run["wrong"]}
            parsed.records["bandwidth_tests"] += [
                label | {"bytes": row["bytes"], "busbw_gbs": row["busbw_gbs"]} for row in run["rows"]
            ]
        parsed.records["job_messages"] = [{"ts": origin.time, **origin.in_step, "kind": Milestone.REPORT}]
        return parsed
