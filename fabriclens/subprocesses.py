"""Run another program and take its output."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from fabriclens import raw_output
from fabriclens.model.errors import UnavailableError


class ProgramFailedError(UnavailableError):
    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


def run_program(
    command: Sequence[str],
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
    fine: Sequence[int] = (0,),
    stdin: bytes = b"",
) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, input=stdin, timeout=timeout_s, env=environment or None
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{command[0]} gave no answer in {timeout_s:g} s") from None
    except OSError as error:
        raise UnavailableError(f"{command[0]} cannot be run: {error.strerror}") from None
    name, asked = PurePath(command[0]).name, f"{shlex.join(command)}: status {done.returncode}"
    raw_output.keep(raw_output.PROGRAMS, name, done.stdout, asked)
    if done.stderr:
        raw_output.keep(raw_output.PROGRAMS, f"{name}-stderr", done.stderr, asked)
    if done.returncode not in fine:
        complaint = done.stderr.decode(errors="replace").strip().splitlines()
        text = f"{command[0]} exited with {done.returncode}: {complaint[-1] if complaint else 'no message'}"
        raise ProgramFailedError(text, done.returncode)
    return done.stdout.decode(errors="replace")
