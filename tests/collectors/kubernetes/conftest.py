from contextlib import ExitStack

import pytest

from tests.collectors.kubernetes.control_plane import ControlPlane


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    with ExitStack() as stack:
        yield ControlPlane(tmp_path_factory.mktemp("kubernetes"), stack)
