import os
import shutil

import pytest

from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.config import AgentConfig


class Node:
    """A /proc and a /sys built here."""

    def __init__(self, root):
        self.root = root
        self.config = AgentConfig(name="n1", proc=root / "proc", sys=root / "sys", kernel_log=root / "kmsg")
        self.config.proc.mkdir()
        self.processes = JobProcesses(self.config.proc, "n1", fresh_s=0)

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(text))
        return file

    def link(self, path, target):
        link = self.root / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    def process(
        self,
        pid,
        cgroup=None,
        *,
        step=0,
        job=7,
        name="python",
        command="python train.py",
        output=None,
        parent=1,
        uid=None,
        **environment,
    ):
        cgroup = cgroup or f"0::/system.slice/slurmstepd.scope/job_{job}/step_{step}/user/task_0"
        self.write(f"proc/{pid}/cgroup", cgroup + "\n")
        self.write(f"proc/{pid}/stat", f"{pid} ({name}) S {parent} {'0 ' * 17}{pid} 0")
        self.write(
            f"proc/{pid}/status",
            f"Uid:\t{uid or os.getuid()}\t0\t0\t0\nGid:\t{uid or os.getgid()}\t0\t0\t0\nGroups:\t\n",
        )
        self.write(f"proc/{pid}/environ", "".join(f"{key}={value}\0" for key, value in environment.items()))
        self.write(f"proc/{pid}/cmdline", command.replace(" ", "\0") + "\0")
        if output:
            self.link(f"proc/{pid}/fd/1", output)

    def end(self, pid):
        shutil.rmtree(self.config.proc / str(pid))


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)
