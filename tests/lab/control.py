"""Bring the whole lab up, with fabriclens running in it, or take it down."""

import csv
import gzip
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.lab import machines, network, slurm
from tests.lab.machines import FOLDER, MANAGEMENT_IPS, NODES, SWITCHES, LabError, run_on, start_on, wait_for

PROGRAMS = (
    "ip tc ss nft ethtool nsenter setpriv lldpd munged mariadbd slurmctld slurmd slurmdbd slurmrestd sbatch"
)
FABRICLENS = (sys.executable, "-m", "fabriclens")
# As the manual has it: no root, and on hosts the capabilities that show other users' jobs.
AS_AGENT = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--groups=adm")
_CAPABILITIES = "+sys_ptrace,+dac_read_search,+setuid,+setgid,+kill"
WITH_CAPABILITIES = (f"--inh-caps={_CAPABILITIES}", f"--ambient-caps={_CAPABILITIES}")
_CONFIG = f"""
cluster = "lab"
server = "http://{MANAGEMENT_IPS["ctl"]}:8471"
state = "{FOLDER}/state"

[serve]
host = "{MANAGEMENT_IPS["ctl"]}"
data = "{FOLDER}/data"
# On two cores, detection in the background would slow the jobs. `impact` still brings it up to date.
detect_interval_s = 3600

[agent]
interval_s = 1
topology_interval_s = 2
management_ports = ["mgmt0"]

[collect]
interval_s = 2
"""


def missing():
    """Why the lab cannot run on this machine, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "the lab needs root on Linux"
    if absent := [name for name in PROGRAMS.split() if not shutil.which(name, path=machines.PATH)]:
        return f"the lab needs {', '.join(absent)}; see docs/lab.md"
    if not all((machines.CGROUPS / name / "tasks").exists() for name in ("cpu", "freezer")):
        return "the lab needs the cpu and freezer controllers of cgroup v1"
    if not importlib.util.find_spec("torch"):
        return "the lab needs PyTorch: pip install '.[lab]'"
    return None


def up():
    if reason := missing():
        raise LabError(reason)
    if FOLDER.exists() or machines.namespaces() or machines.cgroups():
        raise LabError(
            f"{FOLDER}, the lab's namespaces or its cgroups exist already; take the lab down first"
        )
    try:
        machines.create()
        network.build()
        (FOLDER / "fabriclens.toml").write_text(_CONFIG)
        start_on("ctl", "serve", *FABRICLENS, "serve")
        slurm.start()
        start_on("ctl", "collect", *FABRICLENS, "collect")
        for node in NODES:
            start_on(node, "agent", *AS_AGENT, *WITH_CAPABILITIES, *FABRICLENS, "agent")
        for switch in SWITCHES:
            start_on(switch, "agent", *AS_AGENT, *FABRICLENS, "agent", "--switch")
        wait_for(lambda: len(_reported_cables()) == len(network.CABLES), "the report of every cable")
    except BaseException:
        print(log_tails(), file=sys.stderr)
        down()
        raise


def down():
    machines.remove()


def ask(*arguments, env=None):
    return json.loads(run_on("ctl", *FABRICLENS, *arguments, "--json", env=env))


def log_tails():
    logs = sorted((FOLDER / "logs").glob("*.log"))
    return "\n".join(f"{log.name}: {line}" for log in logs for line in log.read_text().splitlines()[-3:])


def _reported_cables():
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        ask("export", scratch)
        with gzip.open(Path(scratch, "links.csv.gz"), "rt") as links:
            return {(row["device"], row["port"]) for row in csv.DictReader(links)}
