"""A small file of each text format. What the lab does not print is made up."""

import json

from tests.formats.json_documents import DOCUMENTS, gnmic
from tests.formats.nccl_lines import inspector, job, timeout
from tests.formats.trainer_lines import log_of
from tests.support import FIXTURES, T0

FILES = ("made-up/*", "slurm/*.txt", "ib/*.txt", "rdma/*.txt", "snmp/*", "hang/fr-rank0.json")
TEXTS = {
    **{file.name: file.read_text() for pattern in FILES for file in sorted(FIXTURES.glob(pattern))},
    "netbox export": (FIXTURES / "netbox/cables.csv").read_text(),
    **{trainer: log_of(trainer, 60) for trainer in ("Megatron", "tqdm", "MMEngine")},
    "nccl": job() + timeout(0),
    "inspector": "".join(inspector(rank, n, 500, T0 + n) for rank in (0, 1) for n in (1, 2)),
    "kernel": "[ 12.5] NVRM: Xid (PCI:0000:3b:00): 79, pid=41, GPU has fallen off the bus.\n",
    "metrics": "step,loss,elapsed_time\n" + "".join(f"{n},0.5,{2 * n}.1\n" for n in range(1, 9)),
    "json lines": "".join(f"{json.dumps(row)}\n" for row in DOCUMENTS["metrics-table rows"]),
    "gnmic stream": "".join(f"{json.dumps(gnmic(second), indent=2)}\n" for second in (1, 2)),
}
