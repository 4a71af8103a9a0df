"""The rows of squeue and sacct as records."""

from collections.abc import Collection, Iterator
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from fabriclens.model.errors import UnavailableError
from fabriclens.model.records import Record, Records

Row = dict[str, str]
# For these, squeue's end time is the time limit.
_LIVE = ("RUNNING", "SUSPENDED")


def split_rows(output: str, fields: Collection[str], separator: str) -> list[Row]:
    """Every field, the last one too, is followed by the separator."""
    *cells, rest = output.split(separator)
    if rest.strip() or len(cells) % len(fields):
        # Half a listing would end every job that it lacks.
        raise UnavailableError(f"Slurm's output is not in the format asked for: {output[-80:]!r}")
    rows = zip(*[iter(cells)] * len(fields), strict=True)
    return [dict(zip(fields, (row[0].strip(), *row[1:]), strict=True)) for row in rows]


def to_records(jobs: list[Row], steps: list[Row], accounted: list[Row]) -> Records:
    """Where both know of something, accounting comes later in the list, and so counts."""
    records: Records = {"jobs": [], "steps": [], "placements": []}
    job_rows = [row for row in (*jobs, *accounted) if "." not in row["id"] and _has_run(row)]
    ids = {row["label"]: row["id"] for row in job_rows}
    for row in job_rows:
        records["jobs"].append(
            {"job": row["id"], "alias": row["label"] if row["label"] != row["id"] else None}
            | _span(row)
            | {"name": row["name"], "user": row["user"], "uid": _number(row["uid"])}
            | {"state": row["state"].split(" ")[0], "partition": row["partition"]}
        )
        # The allocation itself, which Slurm also calls the extern step.
        records["placements"] += _placements(row["id"], "extern", row)
    for row in (*steps, *(row for row in accounted if "." in row["id"])):
        label, _, step = row.get("id", row["label"]).partition(".")
        job = label if "id" in row else ids.get(label, label)
        if job.isdigit() and step != "extern" and _has_run(row):
            records["steps"].append({"job": job, "step": step, "name": row["name"]} | _span(row))
            records["placements"] += _placements(job, step, row)
    return records


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None


def _has_run(row: Row) -> bool:
    return bool(_number(row["start"])) and row["nodes"] not in ("", "(null)", "None assigned")


def _span(row: Row) -> Record:
    start, end = int(row["start"]), None if row.get("state", "RUNNING") in _LIVE else _number(row["end"])
    return {"start": start, "end": None if end is None else max(start, end)}


def _placements(job: str, step: str, row: Row) -> Iterator[Record]:
    return ({"job": job, "step": step, "host": host} | _span(row) for host in _hosts(row["nodes"]))


@lru_cache(maxsize=4096)
def _hosts(nodes: str) -> tuple[str, ...]:
    return tuple(NodeSet(nodes, resolver=RESOLVER_NOGROUP))
