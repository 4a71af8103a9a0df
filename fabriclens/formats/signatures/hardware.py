"""The row of the table that a host's event stands for."""

import re
from functools import cache

from fabriclens.formats.signatures import Signature, signatures
from fabriclens.model import units
from fabriclens.model.events import Event

FAULT_KINDS = ("xid", "gpu_fault", "host_error")
MAX_DETAIL_LENGTH = 110


@cache
def _rows() -> dict[tuple[str, str], list[tuple[str, Signature]]]:
    """By an event's kind and code, with what its text must hold."""
    rows: dict[tuple[str, str], list[tuple[str, Signature]]] = {}
    for row in checked_rows():
        keys = [(("xid", str(code)), text) for codes, text in row.xid_codes for code in codes]
        keys += [(("gpu_fault", state), "") for state in row.states] + [(("host_error", row.id), "")]
        for key, text in keys:
            rows.setdefault(key, []).append((text, row))
    return rows


def checked_rows() -> list[Signature]:
    return [row for row in signatures().values() if row.check]


def fault_of(event: Event) -> Signature | None:
    """None for what is the job's own doing, or harmless."""
    rows = _rows().get((event.kind, event.code), ())
    return next((row for text, row in rows if re.search(text, event.text)), None)


def is_hardware_fault(event: Event) -> bool:
    """It can end a job, or else takes the node out of service."""
    return (fault := fault_of(event)) is not None and (fault.role == "error" or fault.check == "drain")


def faulty_gpu(event: Event) -> str | None:
    """None if it is not known, or the fault is not of one GPU."""
    fault = fault_of(event)
    return (event.component or None) if fault and fault.part == "gpu" else None


def fault_name(event: Event, fault: Signature) -> str:
    name = fault.brief or fault.title
    if event.kind == "xid":
        return f"Xid {event.code} ({name})"
    return f"{name} ({units.shortened(event.text, MAX_DETAIL_LENGTH)})" if event.text else name
