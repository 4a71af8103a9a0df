import os
from contextlib import closing

import pytest
from hypothesis import settings

from fabriclens.service.lens import Lens

FULL = os.environ.get("FABRICLENS_FULL_TESTS") == "1"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_collection_modifyitems(items):
    reasons = {
        "lab": "needs root, Slurm and PyTorch; see docs/lab.md, then set FABRICLENS_FULL_TESTS=1",
        "slow": "takes minutes or installs packages; set FABRICLENS_FULL_TESTS=1",
    }
    for item in [] if FULL else items:
        for marker, reason in reasons.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def lens(tmp_path):
    """chDB holds one folder per process at a time, so this is closed after each test."""
    with closing(Lens.open(tmp_path / "data", create=True)) as opened:
        yield opened
