"""Remove secrets: by their values where the config knows them, and else by their look and their place."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import BaseModel, SecretStr

from fabriclens.config import Config
from fabriclens.config.fabric import revealed
from fabriclens.formats.job_environment import is_setting
from fabriclens.model.errors import BadInputError

REMOVED = "[removed]"
# A shorter secret, such as the community "lab", is removed only as a whole word.
MIN_DISTINCT_LENGTH = 8
MIN_TOKEN_LENGTH = 16  # of a user or an option in an address; a shorter one is a name
_TOKEN_VARIABLES = ("FABRICLENS_TOKEN", "SLURM_JWT")
# How the name of a secret ends.
_SECRET = (
    r"(?:token|secret|password|passwd|passphrase|(?<!by)pass|community|credentials?|jwt|authorization"
    r"|(?:api|access|secret|private|signing|routing|auth)[_-]?key|cmdline|command_line)"
)
_SECRET_NAME = re.compile(rf"{_SECRET}$", re.IGNORECASE)
# Each keeps its first group.
_LOOKS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(://)(?:[^/\s\"':]*:[^\s\"']{1,200}|[^/\s\"']+)(?=@)",
        r"([?&](?:key|sig|signature|auth)=)[^\s\"'&]+",
        rf"""(?i)((?:{_SECRET})["']?[ \t]*[=:][ \t]*")(?:\\.|[^"\\\n])+""",
        rf"""(?i)((?:{_SECRET})["']?[ \t]*[=:][ \t]*')[^'\n]+""",
        rf"""(?i)((?:{_SECRET})["']?[ \t]*[=:][ \t]*)(?:(?:Bearer|Basic|Token) )?[^\s"'<&]+""",
        rf"(?i)(--[\w-]{{0,30}}{_SECRET} )[^\s\"'<]+",
        r"(Bearer )[\w.~+/=-]{8,}",
        r"()eyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*",  # a JWT
        r"(MUNGE:)[\w+/=]+",
        r"()\b(?:hf_|gh[pousr]_|glpat-|xox[a-z]-|whsec_|AKIA)[A-Za-z0-9][\w+/=-]{15,}",
        r"(?s)(PRIVATE KEY-----).*?(?=-----END|\Z)",
        # nvidia-smi shows a process with its arguments.
        r"(<process_name>)[^<]+",
        # Of each job that scontrol shows, all that follows is its user's own text, of any number of lines.
        r"(?ms)(^ +(?:Command|SubmitLine)=).*?(?=\n\nJobId=\d+ |\Z)",
    )
)
# Fields of Slurm's jobs, of pods and of NetBox's objects that hold commands, or whatever people put there.
_FREE_TEXT = re.compile(
    r"command|args|argv|script|submit_line|(?:\w+_)?comments?|extra|burst_buffer|spank_environment"
    r"|managedFields|volumes|httpHeaders|config_context|local_context_data|custom_fields"
)
_PLAIN_MARK = re.compile(r"[\w.-]{0,63}")
_SECRET_MARK = re.compile(r"token|secret|pass|cred|auth|key$", re.IGNORECASE)
# Ranks are told by these. They are kept only while they are numbers.
_NUMBERING = re.compile(
    r"(?:\w+_)?(?:RANK|WORLD_SIZE|LOCAL_SIZE|NPROC_PER_NODE|VISIBLE_DEVICES)|PMI_SIZE"
    r"|SLURM_(?:PROCID|LOCALID|NTASKS|JOB_ID|STEP_ID)"
)


def is_kept_variable(name: str, value: str) -> bool:
    return is_setting(name) or bool(_NUMBERING.fullmatch(name) and re.fullmatch(r"[0-9,]{1,64}", value))


def configured_secrets(config: Config) -> set[str]:
    """One that this user cannot read has not been used either."""
    secrets = {*_secrets_in(config), *(os.environ.get(name, "") for name in _TOKEN_VARIABLES)}
    with suppress(OSError):
        token = Path(config.collect.rest_token_file).read_text(errors="replace")
        secrets.add(token.strip().removeprefix("SLURM_JWT="))
    return {secret.strip() for secret in secrets} - {""}


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        with suppress(BadInputError):
            yield (text := revealed(value, ""))
            # Two secrets, while one is being replaced; and Slack's, which is the end of its address.
            parts = (*text.split(), text.rpartition("/")[2] if "/services/" in text else "")
            yield from (part for part in parts if len(part) >= MIN_DISTINCT_LENGTH)
            yield from _secrets_in(text)
    elif isinstance(value, str) and "://" in value:
        with suppress(ValueError):
            url = urlsplit(value)
            yield from (url.password or "", unquote(url.password or ""))
            others = (url.username or "", *(text for _, text in parse_qsl(url.query)))
            yield from (text for text in others if len(text) >= MIN_TOKEN_LENGTH)
    elif isinstance(value, BaseModel | dict | list):
        for inner in value if isinstance(value, list) else dict(value).values():
            yield from _secrets_in(inner)


def _spellings(secret: str) -> Iterator[str]:
    """As a server may repeat it: in an address, in JSON, as hex, or anywhere within base64."""
    data = secret.encode(errors="replace")
    yield from (secret, quote(data, safe=""), json.dumps(secret)[1:-1])
    if len(data) >= MIN_DISTINCT_LENGTH:
        yield data.hex()
        for skipped in range(3):
            yield base64.b64encode(data[skipped : len(data) - (len(data) - skipped) % 3]).decode()


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = sorted({text for secret in secrets for text in _spellings(secret)}, key=len, reverse=True)
        # A site may have a token for each of thousands of users, which is too much for one pattern.
        self._long = [text for text in spellings if len(text) >= MIN_DISTINCT_LENGTH]
        short = "|".join(re.escape(text) for text in spellings if len(text) < MIN_DISTINCT_LENGTH)
        self._short = re.compile(rf"(?<![A-Za-z0-9])(?:{short or '(?!)'})(?![A-Za-z0-9])")

    def text(self, text: str) -> str:
        return self._without(self._long, text)

    def document(self, value: object) -> object:
        """Of JSON, which stays valid."""
        whole = json.dumps(value)
        present = [secret for secret in self._long if json.dumps(secret)[1:-1] in whole]
        return _cleaned(value, cache(partial(self._without, present)))

    def _without(self, secrets: list[str], text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, REMOVED)
        for look in () if text.isdigit() else _LOOKS:
            text = look.sub(rf"\1{REMOVED}", text)
        return self._short.sub(REMOVED, text)


def _cleaned(value: object, clean: Callable[[str], str], key: str = "") -> object:
    if key in ("env", "environment"):
        # A pod's. Slurm's has other shapes, and is not read.
        variables = (it for it in (value if isinstance(value, list) else ()) if isinstance(it, dict))
        pairs = ((str(it.get("name")), str(it.get("value", ""))) for it in variables)
        return [{"name": name, "value": clean(text)} for name, text in pairs if is_kept_variable(name, text)]
    if isinstance(value, dict):
        return {
            clean(name): REMOVED if _is_secret(key, name, inner) else _cleaned(inner, clean, name)
            for name, inner in value.items()
            if not _FREE_TEXT.fullmatch(name)
        }
    if isinstance(value, list):
        return [_cleaned(inner, clean) for inner in value]
    return clean(value) if isinstance(value, str) else value


def _is_secret(parent: str, name: str, value: object) -> bool:
    if parent in ("annotations", "labels"):
        # One annotation holds the whole pod as it was submitted.
        is_free = parent == "annotations" and not _PLAIN_MARK.fullmatch(str(value))
        return is_free or bool(_SECRET_MARK.search(name))
    # The last words of a container are the end of its log.
    is_log = (parent, name) == ("terminated", "message")
    return is_log or (bool(_SECRET_NAME.search(name)) and bool(value) and value is not True)
