"""Inside the guest: run four RDMA jobs in Slurm's cgroups, and read them as an ordinary user."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from fabriclens.collectors.node.network.queue_pairs import QueuePairs
from fabriclens.collectors.node.network.rdma_ports import RdmaPorts
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig
from tests.lab.machines import opening_python

NOBODY = 65534
# The rules put packets between two local addresses on the wire.
NETWORK = """
ip link set lo up; ip link add va type veth peer name vb
ip addr add 10.80.0.1/24 dev va; ip addr add 10.80.0.2/24 dev vb; ip link set va up; ip link set vb up
sysctl -q net.ipv4.conf.all.accept_local=1; ip rule add pref 100 lookup local; ip rule del pref 0
ip rule add pref 10 iif lo from 10.80.0.1 to 10.80.0.2 lookup 11; ip route add 10.80.0.2 dev va table 11
ip rule add pref 11 iif lo from 10.80.0.2 to 10.80.0.1 lookup 12; ip route add 10.80.0.1 dev vb table 12
rdma link add rxe0 type rxe netdev va; rdma link add rxe1 type rxe netdev vb
chmod 666 /dev/infiniband/*; mkdir -m 1777 /run/tmp
"""
# With torchrun's variables. The lab has the real one, which an emulated CPU takes too long to load.
LAUNCHER = """
until grep -q step_ /proc/self/cgroup; do sleep 0.1; done
for rank in 0 1; do RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none "$@" & done
wait
"""


def start(job, rank, command, **more):
    cgroup = Path(f"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{rank}")
    cgroup.mkdir(parents=True)
    environment = os.environ | {"SLURM_PROCID": str(rank)} | more
    process = subprocess.Popen(
        command.split(), env=environment, user=NOBODY, group=NOBODY, stdout=subprocess.DEVNULL
    )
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


def under_a_launcher():
    """Job 9. Its launcher has a RANK of its own, as under enroot's hook. Returns the workers' pids."""
    launcher = Path("/run/tmp/launcher")
    launcher.write_text(LAUNCHER)
    start(9, 5, f"sh {launcher} {sys.executable} -S {Path(__file__).with_name('rank.py')}", RANK="5")
    wait_for(lambda: len(connected()) == 2)
    return [int(Path(f"/run/tmp/rank{rank}").read_text()) for rank in (0, 1)]


def main():
    subprocess.run(["sh", "-ec", NETWORK + opening_python()], check=True)
    workers = under_a_launcher()
    pids = [start(8, 0, "rping -s -a 10.80.0.1")]
    wait_for(lambda: any(it.get("pid") == pids[0] for it in listed("cm_id")))
    pids.append(start(8, 1, "rping -c -I 10.80.0.2 -a 10.80.0.1"))
    wait_for(lambda: len(connected()) == 4)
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
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        ports.read(time.time())
        time.sleep(3)
        records = ports.read(time.time()).records | pairs.read(time.time()).records
        Path("/run/tmp/threads-end").touch()
        wait_for(lambda: not all(qp.get("pid") for qp in connected()))
        newcomer = QueuePairs(config, JobProcesses(config.proc, "guest", 0))
        later = {"placements": pairs.read(0).records["placements"], "limits": newcomer.read(0).limits}
        found = {"records": records, "by_rdma_tool": expected, "pids": pids, "workers": workers}
        json.dump(found | {"after_threads": later}, out)


main()
