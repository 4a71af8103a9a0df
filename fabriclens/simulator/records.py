"""A scene as the records that collectors would have sent."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fabriclens.model.records import KINDS
from fabriclens.recordings.batches import Batch, check_columns, check_rows
from fabriclens.simulator import conditions, facts, node_samples, port_samples, timings
from fabriclens.simulator.polls import Polls
from fabriclens.simulator.scene import Scene


def emit(scene: Scene, cluster: str | None = None) -> Iterator[Batch]:
    polls = Polls(scene)
    label = {"cluster": cluster, "source": "simulator"}
    checked = [
        check_rows(KINDS[kind], [row | label for row in rows]) for kind, rows in facts.facts(scene).items()
    ]
    for kind, columns in (
        *port_samples.sample(scene, polls),
        *node_samples.sample(scene, polls),
        *timings.sample(scene, polls),
    ):
        size = len(columns["ts"])
        arrays = {
            name: pa.array(np.broadcast_to(values, size), from_pandas=True)
            for name, values in columns.items()
        }
        labels = {name: pa.repeat(pa.scalar(value, pa.string()), size) for name, value in label.items()}
        checked.append(check_columns(KINDS[kind], arrays | labels, size))
    for result in checked:
        if error := next(iter(result.errors.values()), None):
            raise ValueError(f"the simulator made a bad {result.batch.kind.name} record: {error}")
        batch, hosts = result.batch, set(scene.fabric.hosts)
        if scene.conditions.tenant:
            batch = conditions.of_hosts_only(batch, hosts)
            if not batch.table.num_rows:
                continue
        yield conditions.respelt(batch, hosts) if scene.conditions.other_spellings else batch
