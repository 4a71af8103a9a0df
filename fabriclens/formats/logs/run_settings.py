"""The versions, sizes and settings that a job prints, by which two runs may differ."""

import re
from functools import lru_cache

from fabriclens.formats.job_environment import is_setting

_IS = r"""["']?[ .]*[:= ] *["']?"""
_SIZE, _VERSION = r"(\d{1,9})\b", r"v?(\d+\.\d+[\w.+]{0,30})"
# A change of one of these changes the work in a step.
SHAPES = {
    "world size": rf"(?<!reference_)world[ _]size{_IS}{_SIZE}|starting with {_SIZE} processes",
    "global batch size": rf"(?:global|total train|effective)[ _]batch[ _]size(?: \([^)]*\))?{_IS}{_SIZE}",
    "batch size": rf"(?:micro[ _]batch[ _]size|batch size per device|(?<![\w-] )\bbatch_size){_IS}{_SIZE}",
    "tokens per step": rf"tok(?:en)?s? ?(?:per|/) ?(?:step|iter\w*|update)(?: will be)?"
    rf"{_IS}(\d[\d,]{{0,14}})",
    "sequence length": rf"\bseq(?:uence)?[ _]len(?:gth)?{_IS}{_SIZE}",
    "tensor parallel size": rf"\btensor[ _-](?:model[ _-])?parallel[ _-](?:size|degree){_IS}{_SIZE}",
    "pipeline parallel size": rf"\bpipeline[ _-](?:model[ _-])?parallel[ _-](?:size|degree){_IS}{_SIZE}",
    "mesh": r"device mesh with (.{1,100})",
}
_VERSIONS = {
    "PyTorch": rf"\b(?:py)?torch(?:[ _]version)?{_IS}{_VERSION}",
    "CUDA": rf"\bcuda[ _]version{_IS}{_VERSION}",
    "driver": rf"\bdriver[ _]version{_IS}{_VERSION}",
    "DeepSpeed": rf"deepspeed info: version={_VERSION}",
    "Transformers": rf"\btransformers_version{_IS}{_VERSION}",
    "GPU": r"\bnvidia ((?:[ahbl]|gh|gb)\d{2,3}[\w-]*)",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in (SHAPES | _VERSIONS).items()}
_WORTH_A_LOOK = re.compile(r"size|tok|version|torch|seq|degree|mesh|nvidia|starting with")
_ONE_DIGIT = str.maketrans("123456789", "0" * 9)
_VARIABLE = re.compile(r"\b([A-Z][A-Z\d_]{3,60})(?:=|': '|\": \")([^\s'\",]{1,200})")


def read_settings(text: str) -> dict[str, str]:
    found = {}
    if _WORTH_A_LOOK.search(lower := text[:2000].lower()):
        matches = ((name, _PATTERNS[name].search(lower)) for name in _named_in(lower.translate(_ONE_DIGIT)))
        found = {
            name: next(filter(None, match.groups())).replace(",", "") for name, match in matches if match
        }
    # Not in a sentence, which would be advice to set it.
    if "_" in text and (text.count(" ") < 3 or text.startswith("{")):
        found |= {name: value for name, value in _VARIABLE.findall(text) if is_setting(name)}
    return found


@lru_cache(maxsize=1024)
def _named_in(wording: str) -> list[str]:
    """A step's line may name its batch size a million times."""
    return [name for name, pattern in _PATTERNS.items() if pattern.search(wording)]
