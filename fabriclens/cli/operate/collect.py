import gc

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import ConfigFile, Server
from fabriclens.cli.common.output import start_logging
from fabriclens.model.errors import BadInputError

# A large fabric gives 100,000 samples in one poll.
MAX_SAMPLES = 2_000_000


@command()
def collect(server: Server = None, config: ConfigFile = None) -> None:
    """Report the cluster's Slurm or Kubernetes jobs, and its switches and cables. Run one per cluster."""
    from fabriclens.collectors.base import Collector
    from fabriclens.collectors.fabric.assembly import fabric_collectors
    from fabriclens.collectors.runtime.loop import run_collectors, state_file
    from fabriclens.collectors.scheduler.choice import expects_slurm
    from fabriclens.collectors.scheduler.slurm import slurm_collector
    from fabriclens.config import load_config
    from fabriclens.config.clear_text import check_sources
    from fabriclens.model.sender_tokens import node_named_in

    settings = load_config(config)
    check_sources(settings)
    if settings.collect.token.get_secret_value():
        settings = settings.model_copy(update={"agent_token": settings.collect.token})
    # The server would reject each record, and those are not sent again.
    if node_named_in(settings.agent_credentials().token):
        raise BadInputError(
            "a node's token cannot report jobs; set collect.token from `fabriclens token --collect`"
        )
    # Each port has lasting state, which each full collection would walk.
    gc.set_threshold(100_000, 20, 100)
    start_logging()
    accounted = state_file(settings, "collect", "accounted")
    collectors, machines, own = [], None, settings.collect
    if own.kubernetes:
        from fabriclens.collectors.kubernetes.collector import Kubernetes

        pods = Kubernetes(own.kubernetes, own.timeout_s, state_file(settings, "collect", "runs"))
        collectors.append(Collector("kubernetes", own.interval_s, pods.read, source="kubernetes"))
        machines = pods.machines
    if expects_slurm(own):
        collectors.append(slurm_collector(own, accounted, machines))
    collectors += fabric_collectors(settings)
    if not collectors:
        raise BadInputError("there is nothing to collect: collect.slurm is false, and no other source is set")
    run_collectors(
        collectors,
        settings,
        server or settings.server,
        source="slurm",
        name="collect",
        max_samples=MAX_SAMPLES,
        spool_mb=settings.collect.spool_mb,
    )
