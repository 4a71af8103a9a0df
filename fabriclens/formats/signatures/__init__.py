"""What the errors and warnings of a GPU job mean. The TOML files beside this one are the table."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import re2
from pydantic import BaseModel, ConfigDict

from fabriclens.model.causes import Cause

# In the order in which they are believed, where several match a line.
SignatureRole = Literal["error", "victim", "exit", "exception", "stop", "lead", "hint", "context"]
_ROLES = get_args(SignatureRole)
_SET_MEMORY_BYTES = 64 << 20


class Signature(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    family: str
    """The name of its file."""
    role: SignatureRole
    cause: Cause
    owner: Literal["job", "setup", "cluster", "unknown"]
    title: str
    meaning: str
    is_not: str = ""
    action: str
    source: str = ""
    patterns: list[str] = []
    examples: list[str] = []
    explains: list[str] = []
    at_start: dict[str, str] = {}

    @property
    def ends_a_job(self) -> bool:
        return self.role not in ("lead", "hint", "context")

    @property
    def is_of_a_host(self) -> bool:
        """A host's own log holds it, which knows of no job and reaches far beyond one."""
        return self.family == "kernel" or self.id.startswith(("nvswitch", "amdgpu", "fabric_manager_stale"))

    def read(self, *, at_start: bool) -> "Signature":
        """Before the first step, the same line often means something else."""
        return Signature.model_validate(self.model_dump() | self.at_start) if at_start else self

    def is_cause_of(self, other: str, *, at_start: bool = False) -> bool:
        return other in self.explains or (at_start and f"{other}@start" in self.explains)


class Match(NamedTuple):
    signature: Signature
    groups: dict[str, str]


@cache
def signatures() -> Mapping[str, Signature]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {
        name: Signature(id=name, family=file.stem, **row)
        for file in files
        for name, row in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


@cache
def _patterns() -> list[tuple[Signature, str]]:
    return [(signature, pattern) for signature in signatures().values() for pattern in signature.patterns]


@cache
def _pattern_set(*, anchored: bool) -> re2.Set:
    """RE2 tries them all in one pass over a line, in a time that no line can blow up."""
    options = re2.Options()
    options.max_mem = _SET_MEMORY_BYTES
    pattern_set = re2.Set.SearchSet(options)
    for _, pattern in _patterns():
        pattern_set.Add(pattern if anchored else re.sub(r"(?<![\[\\])\^", "", pattern))
    pattern_set.Compile()
    return pattern_set


def may_match(raw: bytes) -> bool:
    """Of a line that still has its launcher's prefix."""
    return bool(_pattern_set(anchored=False).Match(raw))


def match(text: str) -> Match | None:
    matching = (_patterns()[index] for index in _pattern_set(anchored=True).Match(text) or ())
    hits = [(signature, re2.search(pattern, text)) for signature, pattern in matching]
    if not hits:
        return None
    signature, found = min(hits, key=lambda hit: (_ROLES.index(hit[0].role), -len(hit[1][0])))
    return Match(signature, {name: value for name, value in found.groupdict().items() if value})
