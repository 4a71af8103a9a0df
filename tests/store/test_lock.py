import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabriclens.model.errors import UnavailableError
from fabriclens.store.engines.embedded import EmbeddedEngine


def test_the_lock_is_a_plain_flock_that_names_its_holder(tmp_path):
    """Earlier versions take it so."""
    engine = EmbeddedEngine(tmp_path, create=True)
    with (tmp_path / "lock").open("a+") as other:
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with ThreadPoolExecutor() as thread:
            thread.submit(engine.close).result()
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(UnavailableError, match=f"in use by process {os.getpid()};"):
            EmbeddedEngine(tmp_path, create=True)
