import pytest

from tests.deploy.machine import booted


@pytest.fixture
def machine(tmp_path):
    with booted(tmp_path) as running:
        yield running
