"""The warnings of infiniband-diags about nodes that did not answer."""

import re

from fabriclens.model import units

_QUERY_FAILED = re.compile(r"query failed on (.*), (?:Lid \d+|DR path).* port \d+")
_NO_REPLY = re.compile(r"u?mad \(DR path slid \d+; dlid \d+; ([\d,]+) Attr 0x11:\d+\) bad status")


def query_failures(text: str) -> int:
    """By the summary of `ibqueryerrors`, which counts those ports as checked too."""
    return sum(map(int, re.findall(r"(?<!\d)(\d{1,9}) PMA query failures", text)))


def unanswered_nodes(text: str) -> list[str]:
    """The descriptions of those whose counters could not be read."""
    return list(dict.fromkeys(name.strip() for name in _QUERY_FAILED.findall(text)))


def unanswered_notes(text: str) -> list[str]:
    notes = []
    if nodes := unanswered_nodes(text):
        notes.append(f"{units.listing(nodes)} did not answer, so the counters there are unknown.")
    if paths := list(dict.fromkeys(_NO_REPLY.findall(text))):
        notes.append(f"Nothing answered at the directed route {units.listing(paths)}, so a node is missing.")
    return notes
