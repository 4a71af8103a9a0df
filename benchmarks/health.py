"""How often `check` would drain a sound node, in random simulated cases: python -m benchmarks.health."""

import argparse
import multiprocessing
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.accuracy import CASES_PER_DATABASE
from benchmarks.cases import make_case
from fabriclens.model.questions.queries import HEALTH_WINDOW_S, NodesQuery
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit

EVERY_S = 150


def touched(scene, fault) -> set[str]:
    """The nodes whose own hardware the fault is in."""
    fabric = scene.fabric
    ports = [end for port in (*fault.speed, *fault.damage, *fault.loss) for end in (port, fabric.peer(port))]
    placed_ranks = [*fault.pcie, *fault.clock, *([fault.lost_gpu] if fault.lost_gpu else ())]
    return {
        *map(fabric.device, ports),
        *(fabric.hosts[h] for h, _ in placed_ranks),
        *(e[1] for e in fault.events),
    }


def score(seeds):
    counts = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(LocalBackend.open(Path(folder), create=True)) as backend,
    ):
        for seed in seeds:
            scene = make_case(seed).scene
            backend.store_all(emit(scene, cluster=str(seed)))
            faulty = {node for fault in scene.faults for node in touched(scene, fault)}
            for at in range(HEALTH_WINDOW_S // 2, int(scene.duration_s), EVERY_S):
                for node in backend.nodes(NodesQuery(cluster=str(seed), at=scene.epoch + at)).nodes:
                    status = "drainable" if any(p.hard for p in node.problems) else node.status
                    counts["faulty at some time" if node.node in faulty else "sound", status] += 1
                    if node.problems and node.node not in faulty:
                        print(f"case {seed} at {at} s: {node.node} is {status}: {node.reason}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=4000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    groups = [seeds[first : first + CASES_PER_DATABASE] for first in range(0, len(seeds), CASES_PER_DATABASE)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        counts = sum(pool.imap_unordered(score, groups), Counter())
    for (kind, status), count in sorted(counts.items()):
        print(f"{kind:20} {status:10} {count:7,}")


if __name__ == "__main__":
    main()
