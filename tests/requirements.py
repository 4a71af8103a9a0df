"""What a test needs of the machine. Without it a plain run skips, and the full run fails."""

import os
import shutil

import pytest

FULL = os.environ.get("FABRICLENS_FULL_TESTS") == "1"
PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin"


def require(present, what):
    if not present:
        (pytest.fail if FULL else pytest.skip)(f"needs {what}; see docs/development/lab.md")


def need(*programs):
    absent = [name for name in programs if not shutil.which(name, path=PATH)]
    require(not absent, ", ".join(absent))
