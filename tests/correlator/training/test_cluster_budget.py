"""A verdict from a cluster's telemetry accounts for each second too."""

import pytest

from tests.correlator.scenes import collision, scene, why
from tests.correlator.training.runs import losses


def test_the_budget_fills_the_window_and_charges_the_loss_to_its_cause(backend):
    verdict = why(backend, collision(scene()))
    assert sum(verdict.time_budget.values()) == pytest.approx(verdict.window.seconds, abs=0.01)
    assert losses(verdict) == {"congestion": pytest.approx(verdict.lost_s, abs=0.1)}
    assert verdict.time_budget["steps"] > verdict.window.seconds / 2
