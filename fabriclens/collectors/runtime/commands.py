"""Run another program and take its output."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from fabriclens.model.errors import UnavailableError


def run_program(
    command: Sequence[str],
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
    fine: Sequence[int] = (0,),
) -> str:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=timeout_s,
            env=environment or os.environ,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{command[0]} gave no answer in {timeout_s:g} s") from None
    except OSError as error:
        raise UnavailableError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode not in fine:
        complaint = done.stderr.decode(errors="replace").strip().splitlines()
        raise UnavailableError(
            f"{command[0]} exited with {done.returncode}: {complaint[-1] if complaint else 'no message'}"
        )
    return done.stdout.decode(errors="replace")
