from fabriclens.cli.options import ConfigFile, Server


def collect(server: Server = None, config: ConfigFile = None) -> None:
    """Report the cluster's Slurm jobs, steps and layouts. Run one per cluster."""
    from fabriclens.cli.output import start_logging
    from fabriclens.collectors.loop import run_collectors, state_file
    from fabriclens.collectors.scheduler.slurm import slurm_collector
    from fabriclens.config import load_config

    settings = load_config(config)
    start_logging()
    run_collectors(
        [slurm_collector(settings.collect, state_file(settings, "collect", "accounted"))],
        settings,
        server or settings.server,
        source="slurm",
        name="collect",
    )
