import os
import random

import pytest

from tests.lab import control, machines, slurm

SEED = int(os.environ.get("FABRICLENS_LAB_SEED") or random.randrange(10**6))


@pytest.fixture(scope="session")
def lab():
    control.up()
    try:
        yield
    finally:
        control.down()
    assert not machines.FOLDER.exists()
    assert machines.namespaces() == machines.cgroups() == []


@pytest.fixture
def chance(lab, request, capsys):
    with capsys.disabled():
        print(f" [FABRICLENS_LAB_SEED={SEED}]", end="")
    yield random.Random(f"{SEED} {request.node.name}")
    print(control.log_tails())
    slurm.cancel_all()
