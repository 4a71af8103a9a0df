"""The scripts that Slurm runs."""

import os
import subprocess

import pytest

from tests.support import ROOT

DEPLOY = ROOT / "deploy"


def run(program, env):
    return subprocess.run([program], capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize("status", [0, 1, 2, 3, 4, 127, 137])
def test_the_prolog_fails_only_for_a_drained_node(tmp_path, status):
    for name, script in (
        ("fabriclens", f'echo "$@"; exit {status}'),
        ("logger", f'echo "$@" >> {tmp_path}/log'),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    env = {
        "FABRICLENS": str(tmp_path / "fabriclens"),
        "SLURMD_NODENAME": "n1",
        "PATH": f"{tmp_path}:{os.defpath}",
    }
    assert run(DEPLOY / "slurm/prolog", env=env).returncode == (status == 4)
    assert run(DEPLOY / "slurm/health-check", env=env).returncode == 0
    logged = (tmp_path / "log").read_text() if status else ""
    assert (logged.count("-- n1"), "--drain" in logged) == (2 * bool(status), False)
