"""The pace of healthy jobs."""

import csv
import gzip
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.fit_noise import fit, read_runs, summary
from fabriclens.simulator.noise import FITTED_TABLE, NoiseModel, Replay, fitted_models
from fabriclens.simulator.records import emit
from tests.correlator.scenes import T0, VICTIM, scene

RUNS = {row["name"]: row for row in csv.DictReader(FITTED_TABLE.read_text().splitlines())}


def rows(kind, **traits):
    recorded = scene(jobs=[replace(VICTIM, **traits)])
    return [row for batch in emit(recorded) if batch.kind.name == kind for row in batch.records()]


@pytest.mark.slow
@pytest.mark.parametrize("model", fitted_models(), ids=lambda model: model.name)
def test_a_model_has_the_spread_tail_and_memory_that_were_measured_on_its_run(model):
    drawn = summary(model.factors(np.random.default_rng(0), 100_000))
    real = {name: float(RUNS[model.name][name]) for name in drawn}
    assert RUNS[model.name]["credit"]
    assert drawn["spread"] == pytest.approx(real["spread"], rel=0.2)
    assert 0.5 < drawn["tail_99_5"] / real["tail_99_5"] < 2
    assert drawn["mean_excess"] == pytest.approx(real["mean_excess"], abs=0.005)
    for lag in ("autocorrelation_1", "autocorrelation_20"):
        assert drawn[lag] == pytest.approx(real[lag], abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "terms",
    [
        {"wander": 0.03, "memory_steps": 40},
        {"spike_rate": 0.01, "spike_median": 0.4, "spike_spread": 0.3, "spike_steps": 2},
        {"chore": 0.5, "chore_every_steps": 70},
        {"sawtooth": 0.1, "sawtooth_steps": 200},
    ],
)
def test_the_fit_finds_the_terms_that_made_a_run(terms):
    found = fit("", NoiseModel("", white=0.01, **terms).factors(np.random.default_rng(0), 20_000))
    assert {name: getattr(found, name) for name in terms} == pytest.approx(terms, rel=0.25)


def test_a_run_without_the_column_is_refused(tmp_path):
    (tmp_path / "run.csv.gz").write_bytes(gzip.compress(b"step,ms\n1,200\n"))
    with pytest.raises(SystemExit, match=r"run\.csv\.gz has no column seconds"):
        read_runs(tmp_path, "seconds")


@pytest.mark.slow
def test_a_replayed_pace_reaches_the_iterations_and_the_nics():
    noise = Replay("", [1] * 100 + [1.5] * 60 + [1] * 1000)
    seconds = {row["iteration"]: row["duration_s"] for row in rows("iterations", noise=noise)}
    assert [seconds[50], seconds[130]] == pytest.approx([2, 3], rel=0.001)
    nic = [row for row in rows("port_samples", noise=noise) if row["device"] == "gpu001"]
    before, during = (
        np.mean([r["tx_bytes"] for r in nic if 0 < r["ts"] - T0 - at < 120]) for at in (80, 270)
    )
    assert before / during == pytest.approx(1.5, rel=0.05)


def test_the_slowest_ranks_computing_and_the_transfer_make_up_a_noisy_iteration():
    timings = rows("iterations", noise=NoiseModel("", white=0.1), visibility="compute")
    for whole in (row for row in timings if "rank" not in row and row["iteration"] % 30 == 0):
        slowest = max(row.get("compute_s", 0) for row in timings if row["iteration"] == whole["iteration"])
        assert slowest + VICTIM.transfer_s == pytest.approx(whole["duration_s"], rel=0.001)


@pytest.mark.slow
def test_a_job_evaluates_with_busy_gpus_and_gets_faster():
    traits = {"noise": NoiseModel(""), "evaluate_every": 100, "evaluate_s": 40, "faster_at": 500}
    seconds = {row["iteration"]: row["duration_s"] for row in rows("iterations", **traits)}
    assert [seconds[50], seconds[250]] == pytest.approx([2, 1.7], rel=0.001)
    assert 38 <= seconds[100] <= 46
    used = [row for row in rows("gpu_samples", **traits) if row["host"] == "gpu001" and row["ts"] > T0 + 60]
    assert min(row["utilization"] for row in used) > 0.9
