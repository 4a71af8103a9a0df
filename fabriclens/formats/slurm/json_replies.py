"""The JSON of squeue, sacct, sinfo and slurmrestd. Its shape changes by version, so values go by shape."""

from collections.abc import Iterator
from typing import Any

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.slurm.entries import (
    Entry,
    alias_of,
    describe,
    expand_hosts,
    gpu_indexes,
    gpus_in_tres,
)
from fabriclens.model.errors import BadInputError

Json = dict[str, Any]
_UNSET_OR_UNLIMITED = (0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFFFFFFFFFE, 0xFFFFFFFFFFFFFFFF)
_SPECIAL_STEPS = {0xFFFFFFFA: "interactive", 0xFFFFFFFB: "batch", 0xFFFFFFFC: "extern"}
_ODD_ROW = (KeyError, TypeError, ValueError, AttributeError, IndexError)


def is_reply(document: object) -> bool:
    if not isinstance(document, dict) or not {"meta", "errors"} & document.keys():
        return False
    return any(isinstance(document.get(key), list) for key in ("jobs", "nodes", "steps")) or bool(
        document.get("errors")
    )


def read_reply(reply: Json, origin: Origin) -> Parsed:
    entries, skipped = job_entries(reply)
    parsed = describe("slurm-json", entries, skipped)
    meta = reply.get("meta") or {}
    plugin = meta.get("plugin") or meta.get("plugins") or {}
    parsed.details["release"] = (meta.get("slurm") or meta.get("Slurm") or {}).get("release")
    parsed.details["parser"] = plugin.get("data_parser") or plugin.get("type")
    parsed.notes = [f"Slurm reports an error: {error}" for error in errors_of(reply)]
    if nodes := [node for node in reply.get("nodes") or () if isinstance(node, dict) and "name" in node]:
        parsed.records["devices"] = [{"device": node["name"], "role": "host"} for node in nodes]
        parsed.details["nodes"] = [
            {"node": node["name"], "state": _state(node.get("state")), "gres": node.get("gres")}
            | {"gpus_in_use": gpu_indexes(str(node.get("gres_used")))}
            for node in nodes
        ]
    return parsed


def errors_of(reply: Json) -> list[str]:
    return [
        ": ".join(str(error[key]) for key in ("description", "error") if error.get(key)) or str(error)
        for error in reply.get("errors") or ()
    ]


def job_entries(reply: Json) -> tuple[list[Entry], int]:
    """The jobs and their steps, and how many odd ones were skipped."""
    if (errors := errors_of(reply)) and not (reply.get("jobs") or reply.get("nodes")):
        # An empty list with an error is no idle cluster.
        raise BadInputError(f"Slurm answered with an error: {errors[0]}")
    entries, skipped = [], 0
    for job in reply.get("jobs") or ():
        try:
            entries += list(_accounted(job)) if isinstance(job.get("time"), dict) else [_controlled(job)]
        except _ODD_ROW:
            skipped += 1
    return entries, skipped


def _number(value: object) -> int | None:
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return value if isinstance(value, int) and value not in _UNSET_OR_UNLIMITED else None


def _state(value: object) -> str | None:
    """A list holds the base state, then flags."""
    states = [str(state).upper() for state in (value if isinstance(value, list) else [value]) if state]
    return states[0] if states else None


def _controlled(job: Json) -> Entry:
    hosts = expand_hosts(job.get("nodes") or "")
    details = job.get("gres_detail") or []
    indexes = dict(zip(hosts, map(gpu_indexes, details), strict=True)) if len(details) == len(hosts) else {}
    relations = ("array_job_id", "array_task_id", "het_job_id", "het_job_offset")
    return Entry(
        job=str(int(_number(job["job_id"]) or "")),
        step=None,
        start=_number(job["start_time"]) or None,
        end=_number(job.get("end_time")) or None,
        hosts=hosts,
        state=_state(job["job_state"]),
        name=job.get("name"),
        alias=alias_of(*(_number(job.get(key)) for key in relations)),
        user=job.get("user_name"),
        uid=_number(job.get("user_id")),
        partition=job.get("partition"),
        gpus=gpus_in_tres(job.get("tres_alloc_str") or ""),
        tasks=_number(job.get("tasks")),
        gpu_indexes=indexes,
        more={
            "sluid": (job.get("step_id") or {}).get("sluid"),
            "array_tasks": job.get("array_task_string") or None,
            "stdout": job.get("stdout_expanded") or job.get("standard_output") or None,
            "stderr": job.get("stderr_expanded") or job.get("standard_error") or None,
        },
    )


def _accounted(job: Json) -> Iterator[Entry]:
    job_id, time = str(int(_number(job["job_id"]) or "")), job["time"]
    array, parts = job.get("array") or {}, job.get("het") or {}
    relations = (array.get("job_id"), array.get("task_id"), parts.get("job_id"), parts.get("job_offset"))
    yield Entry(
        job=job_id,
        step=None,
        start=_number(time["start"]) or None,
        end=_number(time.get("end")) or None,
        hosts=expand_hosts(job.get("nodes") or ""),
        # Not the exit code, which some versions give as SUCCESS for a job that failed.
        state=_state(job["state"]["current"]),
        name=job.get("name"),
        alias=alias_of(*map(_number, relations)),
        user=job.get("user"),
        partition=job.get("partition"),
        gpus=_allocated_gpus(job),
        more={"elapsed_s": _number(time.get("elapsed")), "limit_min": _number(time.get("limit"))},
    )
    for step in job.get("steps") or ():
        yield Entry(
            job=job_id,
            step=_step_name(step["step"]["id"]),
            start=_number(step["time"]["start"]) or None,
            end=_number(step["time"].get("end")) or None,
            hosts=expand_hosts(step["nodes"].get("range") or ""),
            state=_state(step.get("state")),
            name=step["step"].get("name"),
            gpus=_allocated_gpus(step),
            tasks=_number((step.get("tasks") or {}).get("count")),
        )


def _allocated_gpus(entry: Json) -> int | None:
    allocated = (entry.get("tres") or {}).get("allocated") or ()
    return gpus_in_tres(",".join(f"{t.get('type')}/{t.get('name')}={t.get('count')}" for t in allocated))


def _step_name(step_id: object) -> str:
    """A number, "batch", "10.batch", or an object that holds one of those."""
    if isinstance(step_id, dict):
        return _step_name(step_id["step_id"] if "step_id" in step_id else step_id["number"])
    return (
        _SPECIAL_STEPS.get(step_id, str(step_id))
        if isinstance(step_id, int)
        else str(step_id).rpartition(".")[2]
    )
