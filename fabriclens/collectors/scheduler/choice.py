"""Which scheduler a config stands for."""

import os
import shutil

from fabriclens.collectors.scheduler.commands import slurm_runner
from fabriclens.collectors.scheduler.node_control import NodeControl
from fabriclens.collectors.scheduler.nodes import SlurmNodes
from fabriclens.config import CollectConfig


def expects_slurm(config: CollectConfig) -> bool:
    """Beside Kubernetes, only if something points to it."""
    named = "slurm" in config.model_fields_set or config.rest_url or shutil.which("squeue")
    return config.slurm and bool(named or not config.kubernetes)


def node_control(config: CollectConfig, timeout_s: float) -> NodeControl:
    """With both, Slurm places the jobs, so it is the one to drain; but a pod may lack its commands."""
    in_plain_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not shutil.which("sinfo")
    if not config.kubernetes or (expects_slurm(config) and not in_plain_pod):
        return SlurmNodes(slurm_runner(timeout_s))
    # Only here: a prolog must start fast, and the agent's install lacks this client.
    from fabriclens.collectors.kubernetes.cordon import KubernetesNodes

    return KubernetesNodes(config.kubernetes, timeout_s)
