"""Real Slurm with accounting, and real PyTorch jobs."""

import shlex
import sys
from pathlib import Path

from tests.lab.machines import CGROUPS, FOLDER, NODES, namespace, run, run_on, start_on, wait_for

_AUTH = f"AuthInfo=socket={FOLDER}/munge.sock\nSlurmUser=root\n"
_FILES = {
    "slurm.conf": f"""{_AUTH}ClusterName=lab
SlurmctldHost=ctl
MailProg=/bin/true
MpiDefault=none
ReturnToService=2
StateSaveLocation={FOLDER}/slurm-state
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdSpoolDir={FOLDER}/spool-%n
SlurmdPidFile={FOLDER}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=ctl
AccountingStoragePass={FOLDER}/munge.sock
NodeName=n[1-4] CPUs=8 RealMemory=4000
PartitionName=train Nodes=ALL Default=YES State=UP
""",
    "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
    "slurmdbd.conf": f"""{_AUTH}DbdHost=ctl
PidFile={FOLDER}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
""",
}


def start():
    for name, text in _FILES.items():
        (FOLDER / name).write_text(text)
    (FOLDER / "slurmdbd.conf").chmod(0o600)
    run("mungekey", "-c", "-k", FOLDER / "munge.key")
    files = (
        f"--{option}={FOLDER}/munge.{suffix}"
        for option, suffix in (
            ("key-file", "key"),
            ("socket", "sock"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        )
    )
    start_on("ctl", "munged", "munged", "-F", "-f", *files)
    database = ("--no-defaults", f"--datadir={FOLDER}/db", "--user=root")
    run_on(
        "ctl", "mariadb-install-db", *database, "--skip-test-db", "--auth-root-authentication-method=normal"
    )
    start_on(
        "ctl", "mariadbd", "mariadbd", *database, f"--socket={FOLDER}/db.sock", "--bind-address=127.0.0.1"
    )
    wait_for(lambda: run_on("ctl", "ss", "-Hltn", "sport = 3306"), "the database's start")
    start_on("ctl", "slurmdbd", "slurmdbd", "-D")
    wait_for(lambda: run_on("ctl", "sacctmgr", "list", "cluster"), "slurmdbd's start")
    start_on("ctl", "slurmctld", "slurmctld", "-D", "-c")
    for node in NODES:
        (FOLDER / f"spool-{node}").mkdir()
        # Jobs inherit slurmd's cpu cgroup, which is where a CPU fault sets its limit.
        limit = CGROUPS / "cpu" / namespace(node)
        limit.mkdir(exist_ok=True)
        start_on(node, "slurmd", "sh", "-c", 'echo $$ > "$0/cgroup.procs"; exec slurmd -D', limit)
    wait_for(
        lambda: run_on("ctl", "sinfo", "-h", "-N", "-o", "%t").split() == ["idle"] * len(NODES), "idle nodes"
    )


def submit(*options, script):
    return run_on(
        "ctl", "sbatch", "--parsable", f"--output={FOLDER}/logs/job-%j.out", *options, "--wrap", script
    ).strip()


def train(nodes, name="train"):
    """Start a training job with one rank on each node, and return its id."""
    program = shlex.join([sys.executable, str(Path(__file__).with_name("train.py"))])
    # Host names resolve to the management network; the gradients must use the fabric.
    settings = (
        f"MASTER_ADDR={min(nodes)} MASTER_PORT=$((20000 + SLURM_JOB_ID)) "
        "GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1"
    )
    layout = (f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", "--ntasks-per-node=1")
    return submit(f"--job-name={name}", *layout, script=f"{settings} srun {program}")


def wait_for_steps(job, more):
    """Until the job has printed this many further steps."""
    log = FOLDER / "logs" / f"job-{job}.out"

    def printed():
        return log.read_text().count("step ") if log.exists() else 0

    goal = printed() + more
    wait_for(lambda: printed() >= goal, f"step {goal} of job {job}", timeout_s=240)


def cancel_all():
    run_on("ctl", "scancel", "--partition=train")
    wait_for(lambda: not run_on("ctl", "squeue", "-h"), "an empty queue")
