"""Make the demo's recording anew: python -m tests.lab.record_demo, with the lab down."""

import shutil
import time

from fabriclens.demo.scenes import LAB_RECORDING
from tests.lab import control, faults, slurm
from tests.lab.machines import run_on

control.up()
try:
    faults.collide("leaf1:up1")
    victim = slurm.train(["n1", "n3"], "resnet")
    slurm.wait_for_steps(victim, 200)
    neighbour = slurm.train(["n2", "n4"], "sweep")
    slurm.wait_for_steps(neighbour, 110)
    run_on("ctl", "scancel", neighbour)
    slurm.wait_for_steps(victim, 150)
    slurm.cancel_all()
    # For the last polls to arrive.
    time.sleep(6)
    shutil.rmtree(LAB_RECORDING, ignore_errors=True)
    control.ask("export", LAB_RECORDING)
finally:
    control.down()
