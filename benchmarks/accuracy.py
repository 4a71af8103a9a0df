"""Score the correlator on random simulated cases: python -m benchmarks.accuracy."""

import argparse
import json
import multiprocessing
import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.cases import make_case, production_case
from benchmarks.fit_noise import read_runs
from benchmarks.production import CONDITIONS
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
    "false accusation": False,
    "network blamed wrongly": False,
}
_BROKEN_DOWN = ("first finding right", "false alarm", "false accusation", "right at high confidence")


def score(seeds, production=False):
    """The marks of each job that is judged."""
    return [job["marks"] for job in judge(seeds, production) if "marks" in job]


def judge(seeds, production, keep=None, runs=None):
    """Each job's description, with its marks if it is judged."""
    with tempfile.TemporaryDirectory() as scratch:
        name = f"{'production' if production else 'clean'}-{seeds[0]}-{seeds[-1]}"
        folder = Path(keep or scratch, name)
        # The labels are written last, so a folder without them was interrupted.
        labels = folder / "jobs.json"
        if folder.exists() and not labels.exists():
            shutil.rmtree(folder)
        with closing(LocalBackend.open(folder / "data", create=True)) as backend:
            if not labels.exists():
                cases = map(partial(production_case, runs=runs) if production else make_case, seeds)
                labels.write_text(json.dumps([job for case in cases for job in _store(backend, case)]))
            jobs = json.loads(labels.read_text())
            return [job | {"marks": _ask(backend, job)} if job["truth"] else job for job in jobs]


def _store(backend, case):
    scene = case.scene
    backend.store_all(emit(scene, cluster=str(case.seed)))
    for job in (job for job in scene.jobs if job.gpus):
        habits = {"evaluates": job.evaluate_every, "speeds up": job.faster_at < scene.duration_s}
        yield {
            "seed": case.seed,
            "job": job.id,
            "hosts": len(job.hosts),
            "visibility": job.visibility,
            "conditions": [name for name in CONDITIONS if getattr(scene.conditions, name)],
            "noise": [job.noise.name if job.noise else "steady", *filter(habits.get, habits)],
            "truth": case.truth.get(job.id),
            "unjudged": case.unjudged.get(job.id, "neither plainly hurt nor healthy"),
        }


def _ask(backend, job):
    verdict = backend.why(job["job"], WhyQuery(cluster=str(job["seed"])))
    marks = mark(verdict, job["truth"])
    if wrong := [name for name, good in _GOOD.items() if marks.get(name, good) != good]:
        expected = [
            (f["mechanism"], f["causes"], f["locations"][:1], f.get("aggressors"))
            + ("or without port",) * f.get("or_without_port", False)
            for f in job["truth"]["faults"]
        ]
        said = [f"{finding} ({finding.confidence})" for finding in verdict.findings]
        print(
            f"case {job['seed']} job {job['job']} ({job['hosts']} hosts, {job['visibility']}; "
            f"{', '.join(job['conditions']) or 'clean'}; {', '.join(job['noise'])}): {', '.join(wrong)}? "
            f"expected {expected or 'healthy'}; said {said}: {verdict.summary}",
            flush=True,
        )
    return marks


def _shown(name, value, count):
    if name.endswith(("overlap", "error")):
        return f"median {value:.3f} of {count}"
    return f"{round(value * count)} of {count} ({value:.1%})"


def _print_breakdown(title, jobs, groups_of):
    groups = defaultdict(list)
    for job in jobs:
        for group in groups_of(job):
            groups[group].append(job["marks"])
    print(f"\n{title:20}" + "".join(f"{name:>26}" for name in _BROKEN_DOWN))
    for group, marks in sorted(groups.items()):
        found = totals(marks)
        cells = (_shown(name, *found[name]) if name in found else "-" for name in _BROKEN_DOWN)
        print(f"{group:20}" + "".join(f"{cell:>26}" for cell in cells))


def report(jobs):
    judged = [job for job in jobs if "marks" in job]
    _print_breakdown("condition", judged, lambda job: job["conditions"])
    _print_breakdown("noise", judged, lambda job: job["noise"])
    _print_breakdown("mechanism", judged, lambda job: {f["mechanism"] for f in job["truth"]["faults"]})
    print()
    for name, found in totals(job["marks"] for job in judged).items():
        print(f"{name:28} {_shown(name, *found)}")
    for reason, count in sorted(Counter(job["unjudged"] for job in jobs if "marks" not in job).items()):
        print(f"{'not judged':28} {count} of {len(jobs)}: {reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--clean", action="store_true", help="steady jobs and flawless telemetry")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="store the cases here, and reuse them; empty it when the simulator or the store changes",
    )
    parser.add_argument("--replay", type=Path, metavar="FOLDER", help="real runs, to take noise from too")
    parser.add_argument("--processes", type=int, help="by default one for each CPU")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    groups = [seeds[first : first + CASES_PER_DATABASE] for first in range(0, len(seeds), CASES_PER_DATABASE)]
    runs = read_runs(options.replay, "seconds") if options.replay else {}
    judge_group = partial(judge, production=not options.clean, keep=options.keep, runs=runs)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        report([job for group in pool.imap_unordered(judge_group, groups) for job in group])


if __name__ == "__main__":
    main()
