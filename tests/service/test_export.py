from contextlib import closing

import pytest

from fabriclens.demo.scenes import LAB_RECORDING
from fabriclens.model.errors import BadInputError, NotFoundError, UnavailableError
from fabriclens.model.questions.queries import ExportQuery, WhyQuery
from fabriclens.recordings.reading import checked_recording
from fabriclens.recordings.writing import write_recording
from fabriclens.service.backend import LocalBackend
from tests.support import T0, dump, store

NAMES = ["=cmd|' /C calc'!A0", "'=quoted", "-1", "@x", " spaced ", 'a,"b"\r\nc', "'plain"]


def load(backend, folder):
    with checked_recording([folder]) as recording:
        backend.store_all(recording.batches())


def export(backend, folder, **query):
    return write_recording(folder, lambda kind: backend.export(kind, ExportQuery(**query)))


@pytest.mark.slow
def test_an_export_imports_as_the_same_records_and_no_cell_is_a_formula(tmp_path):
    with closing(LocalBackend.open(tmp_path / "a", create=True)) as backend:
        load(backend, LAB_RECORDING)
        store(backend, jobs=[{"job": f"x{i}", "start": T0, "name": name} for i, name in enumerate(NAMES)])
        export(backend, tmp_path / "out")
        original = dump(backend)
    with closing(LocalBackend.open(tmp_path / "b", create=True)) as backend:
        load(backend, tmp_path / "out")
        assert dump(backend) == original
        assert [backend.why(f"x{i}", WhyQuery()).name for i in range(len(NAMES))] == NAMES
    assert ",'=cmd" in original["jobs"]


@pytest.mark.slow
def test_a_jobs_export_gives_its_verdict_without_other_jobs_timings(tmp_path):
    with closing(LocalBackend.open(tmp_path / "a", create=True)) as backend:
        load(backend, LAB_RECORDING)
        export(backend, tmp_path / "out", job="resnet")
        verdict = backend.why("resnet", WhyQuery())
    with closing(LocalBackend.open(tmp_path / "b", create=True)) as backend:
        load(backend, tmp_path / "out")
        assert backend.why("resnet", WhyQuery()) == verdict
        assert {line.split(",")[1] for line in dump(backend)["iterations"].splitlines()[1:]} == {verdict.job}
    assert verdict.findings[0].aggressors == ["2"]


def test_a_window_keeps_the_facts_that_overlap_it(backend):
    jobs = [
        {"job": "over", "start": T0, "end": T0 + 5},
        {"job": "open", "start": T0},
        {"job": "later", "start": T0 + 99},
    ]
    store(backend, jobs=jobs, host_samples=[{"ts": T0 + t, "host": "n1"} for t in (5, 15, 25)])
    found = {
        kind: [line.split(",")[0] for line in text.splitlines()[1:]]
        for kind, text in dump(backend, start=T0 + 10, end=T0 + 20).items()
    }
    assert found == {"jobs": ["open"], "host_samples": [str(T0 + 15)]}


def test_an_export_never_overwrites_or_leaves_half(backend, tmp_path):
    with pytest.raises(NotFoundError):
        export(backend, tmp_path / "out")

    def failing(kind):
        yield "text"
        if kind == "jobs":
            raise UnavailableError("gone")

    with pytest.raises(UnavailableError):
        write_recording(tmp_path / "out", failing)
    assert list((tmp_path / "out").iterdir()) == []
    (tmp_path / "out/jobs.csv").write_text("mine")
    with pytest.raises(BadInputError, match="already holds a recording"):
        export(backend, tmp_path / "out")


@pytest.mark.slow
def test_running_an_import_again_completes_an_interrupted_one(backend, monkeypatch):
    insert, calls = backend.engine.insert, []

    def interrupted(table, rows):
        calls.append(table)
        if len(calls) == 5:
            raise KeyboardInterrupt
        insert(table, rows)

    monkeypatch.setattr(backend.engine, "insert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load(backend, LAB_RECORDING)
    partial = dump(backend)
    load(backend, LAB_RECORDING)
    with checked_recording([LAB_RECORDING]) as recording:
        assert {kind: len(text.splitlines()) - 1 for kind, text in dump(backend).items()} == recording.rows
    assert 0 < len(partial) < len(recording.rows)
    assert backend.why("resnet", WhyQuery()).status == "slow"


@pytest.mark.slow
def test_a_jobs_export_holds_the_earlier_run_that_its_verdict_rests_on(tmp_path):
    runs = [("1", "ann", 2), ("2", "ann", 2.5), ("3", "bob", 2), ("4", "ann", 3)]
    with closing(LocalBackend.open(tmp_path / "a", create=True)) as backend:
        for number, (job, user, step_s) in enumerate(runs):
            start = T0 + 7200 * number
            span, step = {"job": job, "start": start, "end": start + 900}, {"job": job, "step": "0"}
            store(
                backend,
                jobs=[span | {"user": user, "name": "train"}],
                steps=[span | step],
                settings=[span | step | {"name": "NCCL_ALGO", "value": job}],
                placements=[span | step | {"host": f"n{number + k}", "rank": k} for k in (0, 1)],
                iterations=[
                    step | {"ts": start + step_s * i, "iteration": i, "duration_s": step_s}
                    for i in range(1, int(900 / step_s))
                ],
            )
        export(backend, tmp_path / "out", job="4")
        verdict = backend.why("4", WhyQuery())
    assert (verdict.status, verdict.baseline.job) == ("slow", "1")
    with closing(LocalBackend.open(tmp_path / "b", create=True)) as backend:
        load(backend, tmp_path / "out")
        assert backend.why("4", WhyQuery()) == verdict
        assert {line.split(",")[0] for line in dump(backend)["jobs"].splitlines()[1:]} == {"1", "4"}
