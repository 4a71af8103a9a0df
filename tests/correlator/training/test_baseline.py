"""Today's run against yesterday's."""

import json

import pytest

from tests.correlator.training.runs import Run, why_of
from tests.formats.nccl_lines import job
from tests.formats.reading import written
from tests.support import answered


def yesterday(folder):
    return written(folder, str(Run().print(job()).train(300)), "yesterday.log")


@pytest.mark.slow
def test_a_run_that_is_slow_all_along_is_shown_with_what_differs(tmp_path):
    start = job().replace("n1:", "n7:").replace("to Ring", "to Tree")
    today = written(tmp_path, str(Run().wait(86_400).print(start).train(300, seconds=3)), "today.log")
    verdict = json.loads(answered("why", "--logs", today, "--baseline", yesterday(tmp_path), "--json"))
    compared = verdict["baseline"]
    assert (verdict["status"], compared["slower_by"]) == ("slow", pytest.approx(0.5, abs=0.01))
    assert (compared["new_hosts"], compared["dropped_hosts"]) == (["n7"], ["n1"])
    [setting] = compared["settings"]
    assert all(word in setting for word in ("NCCL_ALGO", "Ring", "Tree"))


def test_a_run_like_yesterdays_is_healthy(tmp_path):
    today = written(tmp_path, str(Run().wait(86_400).print(job()).train(300)), "today.log")
    verdict = why_of(today, baseline=yesterday(tmp_path))
    compared = verdict.baseline
    assert (verdict.status, compared.slower_by) == ("healthy", pytest.approx(0, abs=0.01))
    assert (compared.new_hosts, compared.dropped_hosts, compared.settings) == ([], [], [])
