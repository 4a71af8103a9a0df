"""What the demo loads: a recording from the lab, and a simulated 512-GPU cluster."""

from functools import partial
from pathlib import Path

from fabriclens.simulator.fabrics import Design, SimFabric
from fabriclens.simulator.faults import Fault
from fabriclens.simulator.jobs import SimJob
from fabriclens.simulator.scene import Polling, Scene

LAB_RECORDING = Path(__file__).with_name("lab")
LAB_CLUSTER, SIMULATED_CLUSTER = "lab", "simulated"
DURATION_S = 1200


def simulated_cluster(now: float) -> Scene:
    """Twenty minutes up to now, with a bursty neighbour, a hot GPU and a flapping cable."""
    fabric = SimFabric(Design(hosts=64, nics=2, gpus=8, hosts_per_leaf=4, spines=8))
    bursts = ((210.0, 290.0), (530.0, 640.0), (905.0, 970.0))
    llama_hosts = tuple(host for host in range(32) if host not in (10, 11))
    uninstrumented = partial(SimJob, visibility="outside")
    jobs = [
        SimJob("4242", llama_hosts, -7200, name="llama-70b", checkpoint_every=190),
        SimJob(
            "4244",
            tuple(range(32, 48)),
            40,
            compute_s=0.9,
            transfer_s=0.3,
            visibility="collectives",
            name="vit-huge",
        ),
        uninstrumented("4247", tuple(range(48, 54)), -900, compute_s=2.2, transfer_s=0.8, name="asr"),
        SimJob("4249", tuple(range(54, 60)), 120, 1100, compute_s=0.6, transfer_s=0.5, name="distill"),
        uninstrumented(
            "4250", (10, 62, 11, 63), -60, compute_s=0.1, transfer_s=1, name="shuffle", active=bursts
        ),
    ]
    polling = Polling(skew_s=1, flow_samples=True)
    scene = Scene(fabric, jobs, duration_s=DURATION_S, polling=polling, epoch=now - DURATION_S)
    uplink = next(flow.path[1] for flow in scene.flows if flow.source == (9, 0))
    colliding = [number for number, flow in enumerate(scene.flows) if flow.source[0] == 10]
    scene.faults = [
        Fault(steer=dict.fromkeys(colliding, uplink)),
        Fault(((420, 780),), clock={(37, 5): 0.6}),
        Fault(((330, 352), (715, 745)), speed={fabric.members[51, 1][0]: 0}),
    ]
    return scene
