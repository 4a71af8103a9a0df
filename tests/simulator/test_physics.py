"""Symptoms follow from capacities and flows."""

from dataclasses import replace

import numpy as np
import pytest

from fabriclens.simulator.records import emit
from tests.correlator.scenes import collision, crossing, hurt, scene


def tables(recorded):
    return [batch.table for batch in emit(recorded)]


def test_a_seed_gives_the_same_records_and_another_seed_others():
    assert tables(scene()) == tables(scene())
    assert tables(scene()) != tables(replace(scene(), seed=1))


def test_half_the_speed_takes_twice_the_transfer_time():
    regimes = hurt(scene(), speed={crossing(scene())[1]: 0.5})
    assert [regimes.regime_at(time).transfer_s[0] for time in (100, 400)] == pytest.approx(
        [0.6, 1.2], rel=0.001
    )


def test_no_link_carries_more_than_it_can_and_the_queue_is_where_flows_meet():
    recorded = collision(scene())
    regime = recorded.regime_at(400)
    assert (regime.rate <= np.array(recorded.fabric.gbps) * 125e6 * 1.001).all()
    assert np.flatnonzero(regime.queueing > 0.01).tolist() == [crossing(recorded)[1]]


def test_a_switch_sends_what_it_receives():
    [samples] = (batch.table for batch in emit(collision(scene())) if batch.kind.name == "port_samples")
    leaf = [row for row in samples.to_pylist() if row["device"] == "leaf01"]
    assert sum(row["tx_bytes"] for row in leaf) == pytest.approx(
        sum(row["rx_bytes"] for row in leaf), rel=1e-6
    )
