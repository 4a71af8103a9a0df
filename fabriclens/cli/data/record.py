import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, ConfigFile
from fabriclens.cli.common.output import note, print_json
from fabriclens.cli.common.progress import progress
from fabriclens.model import units
from fabriclens.model.errors import BadInputError

Seconds = Annotated[
    float, Option("--duration", metavar="SECONDS", min=1, max=86_400, help="How long to sample.")
]
Every = Annotated[
    float, Option("--interval", metavar="SECONDS", min=0.2, max=60, help="The time between samples.")
]


@command()
def record(
    out: Annotated[
        Path | None, Argument(help="The folder to write. Default: fabriclens-JOB.", show_default=False)
    ] = None,
    job: Annotated[str | None, Option(envvar="SLURM_JOB_ID", help="One of your running jobs.")] = None,
    seconds: Seconds = 120,
    interval: Every = 2,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Sample your own running job into a recording, with no root and no server. Ctrl-C ends it early."""
    from fabriclens.collectors.record_job import own_running_job, sample_job
    from fabriclens.collectors.scheduler.commands import slurm_commands
    from fabriclens.config import load_config
    from fabriclens.recordings.writing import prepare_folder, write_records

    if not job:
        raise BadInputError("name one of your running jobs with --job")
    settings = load_config(config)
    slurm = slurm_commands(settings.collect.timeout_s)
    own = own_running_job(slurm, job)
    out = out or Path(f"fabriclens-{own.job}")
    prepare_folder(out)
    sampler = [sys.executable, "-m", "fabriclens", "sample", f"--job={own.job}"]
    sampler += [f"--duration={seconds}", f"--interval={interval}"]
    sampler += [f"--config={config.resolve()}"] if config else []
    note(f"Sampling job {own.job} on {units.count(len(own.hosts), 'host')} for {units.duration(seconds)} ...")
    with progress("Sampling"):
        sampled = sample_job(slurm, own, sampler, seconds)
    files, rejected = write_records(out, sampled.records, settings.cluster)
    if as_json:
        skipped = sampled.torn_lines + rejected
        print_json({"folder": str(out), "files": files, "skipped": skipped, "notes": sampled.notes})
        return
    note(*sampled.notes)
    hint = f"For a verdict: fabriclens why --logs {shlex.quote(str(out))}"
    print(units.printable(f"Wrote {units.count(len(files), 'file')} to {out}. {hint}"))


@command(hidden=True)
def sample(
    job: Annotated[str, Option()], seconds: Seconds, interval: Every, config: ConfigFile = None
) -> None:
    """What `record` runs on each node."""
    from fabriclens.collectors.record_job import sample_node
    from fabriclens.config import load_config

    own = load_config(config).agent
    # A recording lasts minutes, so what the agent reads seldom is read sooner.
    changes = {
        "name": os.environ.get("SLURMD_NODENAME", own.name),
        "interval_s": interval,
        "topology_interval_s": min(own.topology_interval_s, 5 * interval),
        "ras_interval_s": 30,
    }
    sample_node(own.model_copy(update=changes), job, seconds)
