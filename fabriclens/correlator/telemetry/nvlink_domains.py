"""Steps whose hosts talk over NVLink, as in an NVL72 rack, and not over the network."""

from functools import partial

from fabriclens.correlator.jobs.placement import StepPlacement
from fabriclens.correlator.telemetry.counters import LOAD_MEASURES, PortCounters
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import Span, TimeGrid, quantile
from fabriclens.correlator.topology.graph import Topology

# A step that uses the network keeps some NIC above this for most of its time. Checkpoints and logs do not.
MIN_BYTES_PER_S = 50e6
FINEST_BIN_S, MAX_BINS = 30, 40


def stays_on_nvlink(snapshot: ClusterSnapshot, step: StepPlacement, topology: Topology, span: Span) -> bool:
    """A domain alone does not say: without IMEX, or with NCCL_MNNVL_ENABLE=0, NCCL uses the NICs."""
    if len(step.hosts) < 2 or step.connections or not snapshot.gpu_names.share_nvlink_domain(step.hosts):
        return False
    grid = TimeGrid.even(*span, FINEST_BIN_S, MAX_BINS)
    counters = PortCounters(grid, topology, partial(snapshot.read_ports, bins=grid, measures=LOAD_MEASURES))
    return not (quantile(counters.sent(step.nics(topology)).T, 0.5) >= MIN_BYTES_PER_S).any()
