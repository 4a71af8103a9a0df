"""Inside the guest: run three RDMA jobs in Slurm's cgroups, and read them as an ordinary user."""

import json
import os
import subprocess
import time
from pathlib import Path

from fabriclens.collectors.node.network.queue_pairs import QueuePairs
from fabriclens.collectors.node.network.rdma_ports import RdmaPorts
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig

NOBODY = 65534
# The rules put packets between two local addresses on the wire.
NETWORK = """
ip link set lo up; ip link add va type veth peer name vb
ip addr add 10.80.0.1/24 dev va; ip addr add 10.80.0.2/24 dev vb; ip link set va up; ip link set vb up
sysctl -q net.ipv4.conf.all.accept_local=1; ip rule add pref 100 lookup local; ip rule del pref 0
ip rule add pref 10 iif lo from 10.80.0.1 to 10.80.0.2 lookup 11; ip route add 10.80.0.2 dev va table 11
ip rule add pref 11 iif lo from 10.80.0.2 to 10.80.0.1 lookup 12; ip route add 10.80.0.1 dev vb table 12
rdma link add rxe0 type rxe netdev va; rdma link add rxe1 type rxe netdev vb
chmod 666 /dev/infiniband/*
"""


def start(job, rank, command):
    cgroup = Path(f"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{rank}")
    cgroup.mkdir(parents=True)
    environment = os.environ | {"SLURM_PROCID": str(rank)}
    process = subprocess.Popen(command.split(), env=environment, user=NOBODY, stdout=subprocess.DEVNULL)
    (cgroup / "cgroup.procs").write_text(str(process.pid))
    return process.pid


def listed(resource):
    return json.loads(subprocess.check_output(["rdma", "res", "show", resource, "-j"]))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, listed("qp")
        time.sleep(0.5)


def connected():
    return [qp for qp in listed("qp") if qp.get("rqpn")]


def main():
    subprocess.run(["sh", "-ec", NETWORK], check=True)
    pids = [start(8, 0, "rping -s -a 10.80.0.1")]
    wait_for(lambda: listed("cm_id"))
    pids.append(start(8, 1, "rping -c -I 10.80.0.2 -a 10.80.0.1"))
    wait_for(lambda: len(connected()) == 2)
    # Job 6 talks within rxe0, which puts its numbers ahead of rxe1's, as on NICs that have been in use.
    bandwidth = "ib_write_bw -x 1 -s 4096 -t 4 -D 300 -F"
    for job, port, devices in ((6, 18600, "00"), (7, 18601, "01")):
        pids.append(start(job, 0, f"{bandwidth} -p {port} -d rxe{devices[0]}"))
        wait_for(
            lambda port=port: (
                f":{port:04X} " in Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
            )
        )
        before = len(connected())
        pids.append(start(job, 1, f"{bandwidth} -p {port} -d rxe{devices[1]} 127.0.0.1"))
        wait_for(lambda before=before: len(connected()) == before + 2)

    with Path("/run/out/read.json").open("w") as out:
        config, expected = AgentConfig(name="guest"), connected()
        ports, pairs = RdmaPorts(config), QueuePairs(config, JobProcesses(config.proc, "guest", 0))
        os.setuid(NOBODY)
        ports.read(time.time())
        time.sleep(3)
        records = ports.read(time.time()).records | pairs.read(time.time()).records
        json.dump({"records": records, "by_rdma_tool": expected, "pids": pids}, out)


main()
