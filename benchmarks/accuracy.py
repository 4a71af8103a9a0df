"""Score the correlator on random simulated cases: python -m benchmarks.accuracy."""

import argparse
import multiprocessing
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.cases import make_case
from benchmarks.scoring import mark, totals
from fabriclens.model.questions.queries import WhyQuery
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit

CASES_PER_DATABASE = 10
_GOOD = {
    "status right": True,
    "first finding right": True,
    "aggressors right": True,
    "false alarm": False,
    "network blamed wrongly": False,
}


def score(seeds):
    results = []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(LocalBackend.open(Path(folder), create=True)) as backend,
    ):
        for seed in seeds:
            case = make_case(seed)
            backend.store_all(emit(case.scene, cluster=str(seed)))
            for job, truth in case.truth.items():
                verdict = backend.why(job, WhyQuery(cluster=str(seed)))
                marks = mark(verdict, truth)
                if wrong := [name for name, good in _GOOD.items() if marks.get(name, good) != good]:
                    expected = [
                        (f["mechanism"], f["locations"][:1], f.get("aggressors")) for f in truth["faults"]
                    ]
                    print(
                        f"case {seed}: {', '.join(wrong)}? expected {expected}; said: {verdict.summary}",
                        flush=True,
                    )
                results.append(marks)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    groups = [seeds[first : first + CASES_PER_DATABASE] for first in range(0, len(seeds), CASES_PER_DATABASE)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = [marks for group in pool.imap_unordered(score, groups) for marks in group]
    for name, (value, jobs) in totals(results).items():
        shown = (
            f"median {value:.3f}"
            if name.endswith(("overlap", "error"))
            else f"{round(value * jobs)} ({value:.1%})"
        )
        print(f"{name:24} {shown} of {jobs}")


if __name__ == "__main__":
    main()
