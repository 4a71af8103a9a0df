"""The files of TensorBoard, W&B, Hugging Face and Lightning tell what a log would."""

import json

import pytest

from fabriclens.service.files.read import FileHints, gather
from tests.correlator.training.metric_files import ENDS, write_event_file, write_wandb_run
from tests.correlator.training.runs import about, judged, losses, spans, why_of
from tests.formats.reading import Read, text, written


def assert_found_the_stall(verdict):
    [finding] = verdict.findings
    assert (verdict.status, finding.title) == ("slow", "1 stall")
    assert losses(verdict) == {"stalls": about(120)}
    assert "the slow iterations were 131" in finding.evidence
    assert verdict.pace[0].usual_s == pytest.approx(2)


@pytest.fixture
def event_file(tmp_path):
    return write_event_file(tmp_path)


def test_a_tensorboard_file_shows_a_stall_at_its_time(event_file):
    verdict = why_of(event_file)
    assert_found_the_stall(verdict)
    assert spans(verdict.findings[0]) == about([260, 382])


def test_a_tensorboard_file_that_is_being_written_is_read_to_its_last_whole_event(event_file):
    event_file.write_bytes(event_file.read_bytes()[:-10])
    assert Read(event_file).column("iterations", "iteration", "ts")[-1] == (300, ENDS[300])


@pytest.mark.slow
def test_a_wandb_run_folder_shows_a_stall(tmp_path):
    assert_found_the_stall(why_of(write_wandb_run(tmp_path)))


def test_a_trainer_state_gives_the_mean_pace_without_the_evaluations(tmp_path):
    history = [{"epoch": step / 300, "loss": 1 / step, "step": step} for step in range(10, 301, 10)]
    history.append({"epoch": 1.0, "eval_loss": 0.1, "eval_runtime": 90.0, "step": 300})
    history.append({"epoch": 1.0, "train_loss": 0.1, "train_runtime": 690.0, "step": 300})
    verdict = judged(tmp_path, json.dumps({"global_step": 300, "log_history": history}), "trainer_state.json")
    assert verdict.findings == []
    assert "300 steps of 2" in verdict.summary
    assert "too coarse" in verdict.summary
    assert (verdict.time_budget["steps"], verdict.time_budget["evaluation"]) == about((600, 90))


def test_lightnings_table_gives_step_times_between_its_validation_rows(tmp_path):
    rows, seconds = ["epoch,step,train_loss,train_step_timing in s,val_loss"], {}
    for step in range(300):
        seconds[step] = 3 if 130 <= step < 160 else 2
        rows.append(f"{step // 100},{step},{1 / (step + 1):.4f},{seconds[step]:.1f},")
        if step % 100 == 99:
            rows.append(f"{step // 100},{step},,,0.5")
    read = text(tmp_path, "\n".join(rows), "metrics.csv")
    assert read.column("iterations", "iteration", "duration_s") == list(seconds.items())


def test_an_event_file_need_not_name_its_version(tmp_path):
    assert losses(why_of(write_event_file(tmp_path, version=None))) == {"stalls": about(120)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["steps.jsonl", "events.jsonl"])
def test_a_trainers_json_lines_with_the_name_of_a_recordings_file(tmp_path, name):
    rows = ({"step": n, "loss": 2.5, "timestamp": 1_780_000_000 + 2 * n} for n in range(1, 101))
    verdict = judged(tmp_path, "".join(f"{json.dumps(row)}\n" for row in rows), name)
    assert (verdict.status, verdict.pace[0].usual_s) == ("healthy", 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gpu_samples.csv", "ts,host,gpu,nvlinks_up\n100,n1,0,18\n"),
        ("gpu_samples.jsonl", '{"ts": 100, "host": "n1", "gpu": "0", "nvlinks_up": 18}\n'),
    ],
)
def test_a_recordings_file_with_a_column_that_looks_like_a_counter_of_steps(tmp_path, name, content):
    file = written(tmp_path, content, name)
    assert gather([file], FileHints()).recordings == [file]
