"""How many verdicts on labelled recordings are still right once their samples are rolled up."""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.scoring import mark, totals
from fabriclens.model.questions.queries import ImpactQuery, WhyQuery
from fabriclens.recordings.reading import checked_recording
from fabriclens.service.backend import LocalBackend
from tests.store.ageing import keep_house_until


def marks_of(truth: Path) -> list[dict]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(LocalBackend.open(Path(folder), create=True)) as backend,
    ):
        with checked_recording([truth.parent]) as recording:
            backend.store_all(recording.batches())
        backend.impact(ImpactQuery(start=1))
        keep_house_until(backend.engine, time.time() + 30 * 86_400)
        jobs = json.loads(truth.read_text())["jobs"]
        return [mark(backend.why(job, WhyQuery()), labels) for job, labels in jobs.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds recordings, each with its truth.json")
    truths = sorted(parser.parse_args().folder.rglob("truth.json"))
    for name, (value, jobs) in totals(marks for truth in truths for marks in marks_of(truth)).items():
        print(f"{name:24}{value:7.3f} of {jobs}")


if __name__ == "__main__":
    main()
