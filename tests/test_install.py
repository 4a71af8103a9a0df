"""Installed outside the checkout, with nothing but the package's own dependencies."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs git and a clone")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    for source in (*tmp_path.glob("fabriclens-*.whl"), f"git+{ROOT.as_uri()}"):
        run(
            programs / "pip",
            "install",
            "--no-compile",
            "--constraint",
            ROOT / "constraints.txt",
            source,
            cwd=tmp_path,
        )
        assert "to congestion on leaf1 up1, shared with job 2." in run(
            programs / "fabriclens", "demo", cwd=tmp_path
        )
        # The dashboard's and the report's own files are installed too.
        installed = {file.name for file in tmp_path.glob("venv/lib/*/site-packages/fabriclens/**/*.*")}
        assert installed >= {"frame.html", "navigation.js", "style.css", "icon.svg", "verdict.html"}
        run(programs / "pip", "uninstall", "--yes", "fabriclens", cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")
