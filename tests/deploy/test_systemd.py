"""The three units under a real systemd, installed as the manual says."""

import json
import re
import time
from contextlib import closing

import pytest

from fabriclens.client import Client
from fabriclens.model.access import Credentials
from tests.certificates import self_signed
from tests.deploy.machine import NAME, PYTHON, install_in
from tests.deploy.manual import block, drop_in
from tests.deploy.probes import DEVICES, ENTERS_NETWORK, TRAINER, stored
from tests.requirements import need
from tests.support import eventually

pytestmark = pytest.mark.slow

UNITS = "fabriclens-serve fabriclens-collect fabriclens-agent"
URL = "https://localhost:8471"
SLURM_CONF = f"""ClusterName=test
SlurmctldHost={NAME}
SlurmUser=slurm
PrivateData=jobs
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmctldPidFile=/run/slurmctld.pid
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
NodeName={NAME}
PartitionName=all Nodes=ALL Default=YES
"""


def install(machine, folder):
    machine.run(install_in("/opt/fabriclens"))
    machine.run(block("systemd-sysusers"))
    machine.run(r"""sed -i -e 's/lens.example.org/localhost/' -e 's/^# ca_file/ca_file/' \
        -e 's/^\[\(agent\|collect\)\]/&\ninterval_s = 0.5/' /etc/fabriclens/fabriclens.toml""")
    certificate, key = self_signed(folder)
    for place in ("/etc/fabriclens/ca.pem", "/root/tls.pem"):
        machine.write(place, certificate.read_text())
    machine.write("/root/tls.key", key.read_text())
    machine.run("cd /root\n" + block("secret()"))
    token = machine.path("/etc/fabriclens/operator.token").read_text()
    return Client(URL, credentials=Credentials(token, certificate))


def start_job(machine):
    """Of a user whose home is closed. Without D-Bus, Slurm cannot make the job's cgroup itself."""
    machine.write("/etc/slurm/slurm.conf", SLURM_CONF)
    machine.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    machine.write("/opt/train", f"#!/bin/sh\nexport RANK=0\nexec sh -c '{TRAINER}' trainer\n")
    machine.run("""
        useradd -m alice; chmod 700 /home/alice; cd /home/alice
        systemctl start munge slurmctld slurmd
        setpriv --reuid alice --regid alice --init-groups sbatch /opt/train""")
    pid = eventually(lambda: machine.attempt("pgrep -o -u alice -f trainer").stdout)
    step = "/sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/step_0/user/task_0"
    machine.run(f"mkdir -p {step}; echo {int(pid)} > {step}/cgroup.procs")


def in_agents_sandbox(machine, program, *arguments):
    """What a Python program prints when the agent's unit runs it, in the agent's place."""
    machine.write("/opt/probe.py", program)
    machine.write(
        "/etc/systemd/system/probe.service",
        machine.run("systemctl cat fabriclens-agent")
        + "[Service]\nType=oneshot\nRestart=no\nExecStart=\n"
        + f"ExecStart={PYTHON} /opt/probe.py {' '.join(arguments)}",
    )
    machine.run("rm -f /var/log/units/probe; systemctl daemon-reload; systemctl start probe")
    return machine.log("probe").split()


def spooled_samples(machine):
    """Their times. The last body may be half written."""
    bodies = machine.attempt(f"zcat /var/lib/fabriclens/*{NAME}.spool/*-samples.*").stdout
    whole = re.findall(r'"host_samples":(\[.*?\])', bodies)
    return [row["ts"] for rows in whole for row in json.loads(rows)]


def properties(machine, name):
    return machine.run(f"systemctl show --value -p {name} {UNITS}").split()


def test_records_flow_and_survive_a_restart(machine, tmp_path):
    need("munged", "lldpd", "slurmctld", "slurmd", "openssl")
    with closing(install(machine, tmp_path)) as client:
        for purpose in ("lldpd on Debian", "Running as Slurm's own user"):
            machine.write(*drop_in(purpose))
        # Our own client stays connected, and closing TLS politely would wait 30 s for it.
        machine.write("/etc/systemd/system/fabriclens-serve.service.d/t.conf", "[Service]\nTimeoutStopSec=25")
        start_job(machine)
        machine.run("systemctl start lldpd\n" + block("systemctl enable"))

        eventually(lambda: stored(client, "jobs", job="1", user="alice"))
        eventually(lambda: stored(client, "placements", job="1", rank="0", host=NAME))
        eventually(lambda: stored(client, "iterations", job="1"))
        eventually(lambda: stored(client, "source_states", collector="lldp"))

        def doctor(command):
            return {
                it["source"]: it["state"] for it in json.loads(machine.run(f"{command} --json"))["checks"]
            }

        operator = "FABRICLENS_TOKEN=$(cat /etc/fabriclens/operator.token)"
        cluster = doctor(f"{operator} fabriclens doctor --server {URL}")
        working = ("ports", "addressing", "lldp", "placements", "spool")
        assert {name: cluster[f"collector {name}"] for name in working} == dict.fromkeys(working, "works")
        node = doctor("fabriclens doctor")
        assert (node["server"], "failed" in {*node.values(), *cluster.values()}) == ("works", False)
        # The server reaches munged from its sandbox.
        own = machine.run("setpriv --reuid alice --regid alice --init-groups fabriclens jobs --json")
        assert [job["user"] for job in json.loads(own)["jobs"]] == ["alice"]

        # What the agent reads while the server is away outlasts its own death.
        machine.run("systemctl stop fabriclens-serve")
        assert properties(machine, "Result")[0] == "success"
        away = time.time()
        spooled = eventually(lambda: [ts for ts in spooled_samples(machine) if ts > away])[0]
        machine.run("systemctl kill --signal=KILL fabriclens-agent")
        machine.run("systemctl restart fabriclens-serve fabriclens-collect")
        eventually(
            lambda: any(abs(float(row["ts"]) - spooled) < 0.01 for row in stored(client, "host_samples"))
        )
        assert properties(machine, "NRestarts") == ["0", "0", "1"]

    machine.run(f"systemctl stop {UNITS}")
    assert (properties(machine, "Result"), properties(machine, "ExecMainStatus")) == (
        ["success"] * 3,
        ["0"] * 3,
    )


def test_the_sandbox_lets_the_agent_reach_a_gpu_nodes_devices(machine):
    machine.run(install_in("/opt/fabriclens"))
    machine.run(block("systemd-sysusers"))
    # A unit with a misspelt key would start all the same.
    assert machine.run("systemd-analyze verify /etc/systemd/system/fabriclens-* 2>&1") == ""
    machine.add_gpu_devices()
    # AMD's library also keeps a lock in /dev/shm.
    machine.run("install -m 666 /dev/null /dev/shm/rocm_smi_card0")
    devices = [
        "/dev/kmsg",
        "/dev/nvidiactl",
        "/dev/nvidia0",
        "/dev/kfd",
        "/dev/dri/renderD128",
        "/dev/dri/card0",
    ]
    devices.append("/dev/shm/rocm_smi_card0")
    assert in_agents_sandbox(machine, DEVICES, *devices) == devices

    machine.run("ip netns add pod")
    assert in_agents_sandbox(machine, ENTERS_NETWORK, "/run/netns/pod") == ["False"]
    machine.write(*drop_in("NCCL's RAS"))
    machine.run("systemctl daemon-reload")
    assert in_agents_sandbox(machine, ENTERS_NETWORK, "/run/netns/pod") == ["True"]
