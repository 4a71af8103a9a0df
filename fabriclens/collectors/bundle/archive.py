"""Write the archive. Every byte of it, its names too, goes through the redactor."""

import io
import json
import platform
import re
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import IO

from fabriclens import __version__
from fabriclens.collectors.base import Outcome
from fabriclens.collectors.bundle.capture import Member, is_json
from fabriclens.collectors.bundle.redaction import REMOVED, Redactor, configured_secrets
from fabriclens.config import Config
from fabriclens.model.answers.reports import Checkup
from fabriclens.model.errors import BadInputError
from fabriclens.model.times import moment
from fabriclens.model.units import printable

_INTRODUCTION = """# What the sources of {host} answered

`fabriclens doctor --bundle` saved this on {time:%Y-%m-%d at %H:%M:%S} UTC.

It holds the names and addresses of hosts and switches, serial numbers, and the names of users and jobs.
It holds no job's log, script or command line, and of a job's environment only its ranks and tuning variables.
Secrets read {removed}. Look through the files before you send them.
"""
_ABOUT = {
    "doctor.json": "what `doctor` found",
    "config.json": "the keys that the config sets",
    "versions.json": "the versions of fabriclens, the system and the Python packages",
}


@contextmanager
def private_draft(file: Path) -> Iterator[IO[bytes]]:
    """It takes the file's place only when it is whole, and with no rights that an older file had."""
    if file.is_symlink() or (file.exists() and not file.is_file()):
        raise BadInputError(f"--bundle: {file} is not a plain file")
    try:
        draft = tempfile.NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False)  # noqa: SIM115
    except OSError as error:
        raise BadInputError(f"--bundle: {file} cannot be written: {error.strerror}") from None
    try:
        with draft:
            yield draft
        Path(draft.name).replace(file)
    finally:
        Path(draft.name).unlink(missing_ok=True)


def write_bundle(
    out: IO[bytes], config: Config, checkup: Checkup, members: list[Member], views: Mapping[str, Outcome]
) -> list[str]:
    """Returns the names of its files."""
    redactor, now = Redactor(configured_secrets(config)), time.time()
    own = (checkup.model_dump(mode="json"), config.model_dump(mode="json", exclude_unset=True), _versions())
    files = {
        name: json.dumps(redactor.document(it), indent=1) + "\n" for name, it in zip(_ABOUT, own, strict=True)
    }
    held = [f"- {name}: {about}" for name, about in _ABOUT.items()]
    lacking = [f"- {name}: {it.text}" for name, it in views.items() if it.state != "works"]
    taken: Counter[str] = Counter()
    for member in sorted(members, key=lambda it: (it.folder, it.name)):
        asked = member.asked or f"{member.folder}, {member.name}"
        text, trouble = _cleaned(member, redactor)
        if not text:
            lacking.append(f"- {asked}: {trouble or 'It gave nothing.'}")
            continue
        stem = f"{member.folder}/{_plain(redactor.text(member.name))}"
        taken[stem] += 1
        # Readers take a file's name, up to its first dot, for the device or port.
        name = stem + f".{taken[stem]}" * (taken[stem] > 1) + (".json" if is_json(text) else ".txt")
        files[name] = text
        held.append(f"- {name}: {asked}" + f" ({trouble})" * bool(trouble))
    lines = ["", "## Files", "", *held, *["", "## Not held", ""] * bool(lacking), *lacking, ""]
    introduction = _INTRODUCTION.format(host=config.agent.name, time=moment(now), removed=REMOVED)
    files = {"README.md": redactor.text(introduction + "\n".join(map(printable, lines)))} | files
    with tarfile.open(fileobj=out, mode="w|gz") as archive:
        for name, text in files.items():
            content = text.encode(errors="replace")
            entry = tarfile.TarInfo(f"fabriclens-{_plain(redactor.text(config.agent.name))}/{name}")
            entry.size, entry.mtime, entry.mode = len(content), int(now), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return list(files)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+|^\.", "_", name, flags=re.ASCII)[:100] or "_"


def _cleaned(member: Member, redactor: Redactor) -> tuple[str, str]:
    """With what was left out of it, in words."""
    trouble = "It was too long to keep in full." * member.is_cut
    if not member.pieces or not is_json(member.pieces[0]):
        return redactor.text("".join(member.pieces)), trouble
    try:
        documents = [redactor.document(json.loads(piece)) for piece in member.pieces]
    except (ValueError, RecursionError):
        return "", "It is not valid JSON, so its secrets could not be told from the rest."
    return "".join(f"{json.dumps(document)}\n" for document in documents), trouble


def _versions() -> dict[str, object]:
    return {
        "fabriclens": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "packages": sorted(f"{package.name} {package.version}" for package in distributions()),
    }
