"""The lab's machines: network namespaces, each held by a process with its own host name and /run."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

# Short, because Unix sockets live in it.
FOLDER = Path(os.environ.get("FABRICLENS_LAB", "/tmp/fllab"))
PREFIX = FOLDER.name
NODES = ("n1", "n2", "n3", "n4")
SWITCHES = ("leaf1", "leaf2", "spine1", "spine2")
MANAGED = ("ctl", *NODES, *SWITCHES)
# `wire` holds the bridges that stand for cables.
MACHINES = (*MANAGED, "wire")
MANAGEMENT_IPS = {name: f"10.77.0.{number}" for number, name in enumerate(MANAGED, start=1)}
# An ordinary user, who exists only inside the lab.
USER, UID = "researcher", 42_001
CGROUPS = Path("/sys/fs/cgroup")
PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


class LabError(Exception):
    pass


def namespace(machine):
    return f"{PREFIX}-{machine}"


def _environment():
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("SLURM_", "FABRICLENS_")) and "proxy" not in k.lower()
    }
    return kept | {
        "PATH": PATH,
        "SLURM_CONF": str(FOLDER / "slurm.conf"),
        "FABRICLENS_CONFIG": str(FOLDER / "fabriclens.toml"),
    }


def run(*command, stdin=None, env=None):
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        text=True,
        env=_environment() | (env or {}),
        timeout=120,
    )
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def entering(machine):
    return [
        "nsenter",
        "-t",
        (FOLDER / f"{machine}.pid").read_text(),
        "-n",
        "-u",
        "-m",
        f"--wd={FOLDER}",
        "--",
    ]


def as_user(*command):
    ids = (f"--reuid={UID}", f"--regid={UID}", "--clear-groups")
    return ["setpriv", *ids, "env", f"USER={USER}", f"LOGNAME={USER}", f"HOME={FOLDER}/logs", *command]


def run_on(machine, *command, stdin=None, env=None):
    return run(*entering(machine), *command, stdin=stdin, env=env)


def attach(machine, command):
    """Run a command with this terminal; returns its exit status."""
    return subprocess.call([*entering(machine), *command], env=_environment())


def _detach(command, log_name):
    with (FOLDER / "logs" / f"{log_name}.log").open("a") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=_environment(),
            start_new_session=True,
        )
    # It outlives this object by design; `remove` ends it.
    process.returncode = 0
    return process.pid


def start_on(machine, name, *command):
    return _detach([*entering(machine), *command], f"{machine}-{name}")


def wait_for(condition, what, timeout_s=90):
    """Returns the condition's first true value. A failing command counts as "not yet"."""
    deadline, last = time.monotonic() + timeout_s, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (LabError, OSError) as error:
            last = error
        time.sleep(0.25)
    raise LabError(
        f"{what} did not happen in {timeout_s} s (logs: {FOLDER / 'logs'})" + (f": {last}" if last else "")
    )


def opening_python():
    """Mounts that let every user in the lab reach this Python and checkout, even below root's home."""
    wanted = sorted(
        {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    )
    closed = {
        path: next((p for p in path.parents[::-1] if not p.stat().st_mode & 0o001), None) for path in wanted
    }
    hidden = {
        f"/run/kept{number}": shlex.quote(str(path)) for number, path in enumerate(wanted) if closed[path]
    }
    return "\n".join(
        [
            *(f"mkdir {kept}; mount --bind {path} {kept}" for kept, path in hidden.items()),
            *(
                f"mount -t tmpfs -o mode=755 none {shlex.quote(str(top))}"
                for top in set(closed.values()) - {None}
            ),
            *(f"mkdir -p {path}; mount --bind {kept} {path}" for kept, path in hidden.items()),
        ]
    )


def create():
    for shared in ("logs", "state"):
        (FOLDER / shared).mkdir(parents=True)
        (FOLDER / shared).chmod(0o1777)
    for name, line in (("passwd", f"{UID}:{UID}::{FOLDER}/logs:/bin/sh"), ("group", f"{UID}:")):
        (FOLDER / name).write_text(f"{Path('/etc', name).read_text()}{USER}:x:{line}\n")
    (FOLDER / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in MANAGEMENT_IPS.items())
    )
    # With no name server and no default route, nothing can leave the lab.
    (FOLDER / "nsswitch.conf").write_text(
        "passwd: files\ngroup: files\nhosts: files\nservices: files\nprotocols: files\n"
    )
    for machine in MACHINES:
        run("ip", "netns", "add", namespace(machine))
        script = f"""
            hostname {machine}; ip link set lo up
            mount -t tmpfs none /run; mkdir /run/cg; mount --rbind /sys/fs/cgroup /run/cg
            mount -t sysfs none /sys; mount --rbind /run/cg /sys/fs/cgroup
            for file in hosts nsswitch.conf passwd group; do mount --bind "$0/$file" /etc/$file; done
            {opening_python()}
            printf %s $$ > "$0/{machine}.new"; mv "$0/{machine}.new" "$0/{machine}.pid"
            exec sleep infinity"""
        unshare = ["unshare", "-u", "-m", "--propagation", "private", "sh", "-ec", script, FOLDER]
        _detach(["nsenter", f"--net=/run/netns/{namespace(machine)}", *unshare], machine)
    wait_for(lambda: all((FOLDER / f"{machine}.pid").exists() for machine in MACHINES), "the machines' start")


def namespaces():
    return [namespace(machine) for machine in MACHINES if Path("/run/netns", namespace(machine)).exists()]


def cgroups():
    """Those that the lab made: its CPU limits, and Slurm's for its nodes."""
    names = [name for node in NODES for name in (namespace(node), f"slurm_{node}")]
    return [folder for name in names for folder in CGROUPS.glob(f"*/{name}")]


def _processes():
    return [int(pid) for name in namespaces() for pid in run("ip", "netns", "pids", name).split()]


def remove():
    """End what runs in the lab's own namespaces, then delete those, its cgroups and its folder."""
    if not (FOLDER / "logs").is_dir() and not namespaces():
        return

    def all_ended():
        for pid in (pids := _processes()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    def cgroups_removed():
        for root in cgroups():
            for folder, _, _ in os.walk(root, topdown=False):
                Path(folder).rmdir()
        return True

    wait_for(all_ended, "the end of the lab's processes")
    for name in namespaces():
        run("ip", "netns", "del", name)
    wait_for(cgroups_removed, "the removal of the lab's cgroups")
    shutil.rmtree(FOLDER, ignore_errors=True)
