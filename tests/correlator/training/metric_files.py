"""One run with a stall, written by TensorBoard's and by W&B's own library."""

import json
import os
import subprocess
import sys

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.correlator.training.runs import START

# Each step and its end. They take 2 s, but for a stall of 120 s in step 131.
ENDS = {step: START.timestamp() + 2 * step + 120 * (step > 130) for step in range(1, 301)}

WANDB_RUN = """
import json, sys, wandb

settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True, console="off")
run = wandb.init(mode="offline", dir=sys.argv[1], settings=settings)
for step, end in json.loads(sys.argv[2]):
    run.log({"train/global_step": step, "train/loss": 1 / step, "_timestamp": end})
run.finish()
"""


def write_event_file(tmp_path, version="brain.Event:2"):
    path = tmp_path / "events.out.tfevents.1772618400.n0.41.0"
    with path.open("wb") as stream:
        writer = RecordWriter(stream)
        writer.write(Event(wall_time=START.timestamp(), file_version=version).SerializeToString())
        for step, end in ENDS.items():
            for tag in ("train/loss", "train/lr"):
                summary = Summary(value=[Summary.Value(tag=tag, simple_value=1 / step)])
                writer.write(Event(wall_time=end, step=step, summary=summary).SerializeToString())
    return path


def write_wandb_run(tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    subprocess.run(
        [sys.executable, "-c", WANDB_RUN, tmp_path, json.dumps(list(ENDS.items()))],
        env=own | folders | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
        check=True,
        timeout=120,
    )
    [folder] = (tmp_path / "wandb").glob("offline-run-*")
    return folder
