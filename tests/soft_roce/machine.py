"""Boot Debian's kernel under QEMU with Soft-RoCE, and run `guest.py` in it. Needs no root and no KVM.

The guest sees this machine's files read-only, and has no network but its own veth pair.
"""

import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

PROGRAMS = "qemu-system-x86_64 busybox cpio depmod apt-get dpkg-deb rdma ib_write_bw rping"
MODULES = "virtio_pci 9pnet_virtio 9p veth crc32_generic rdma_rxe rdma_ucm"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc none /host/proc; mount -t sysfs none /host/sys; mount -t devtmpfs none /host/dev
mount -t cgroup2 none /host/sys/fs/cgroup; mount -t tmpfs none /host/run
mkdir /host/run/out; mount -t 9p -o trans=virtio out /host/run/out
chroot /host /bin/sh -c {command}
poweroff -f
"""


def missing():
    """Why it cannot run on this machine, or None."""
    absent = [name for name in PROGRAMS.split() if not shutil.which(name, path=PATH)]
    if absent or platform.machine() != "x86_64":
        return f"needs Debian on x86-64 with {', '.join(absent)}; see docs/development/lab.md"
    return None


def _run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _kernel(folder):
    package = re.search(r"Depends: (\S+)", _run("apt-cache", "depends", "linux-image-amd64", text=True))[1]
    _run("apt-get", "download", package, cwd=folder)
    _run("dpkg-deb", "-x", *folder.glob("*.deb"), folder / "kernel")
    [image] = folder.glob("kernel/boot/vmlinuz-*")
    return image, image.name.removeprefix("vmlinuz-")


def _initramfs(folder, version):
    tree, tools = folder / "initramfs", {"PATH": PATH}
    for name in ("bin", "modules", "host"):
        (tree / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tree / "bin")
    _run("depmod", "-b", folder / "kernel", version, env=tools)
    listing = _run(
        "modprobe",
        "-d",
        folder / "kernel",
        "-S",
        version,
        "--show-depends",
        "-a",
        *MODULES.split(),
        env=tools,
        text=True,
    )
    for number, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))):
        shutil.copy(module, tree / "modules" / f"{number:02d}-{Path(module).name}")
    command = (
        f"cd {shlex.quote(str(ROOT))}; PATH={PATH} {shlex.quote(sys.executable)} -m tests.soft_roce.guest"
    )
    (tree / "init").write_text(_INIT.format(command=shlex.quote(command)))
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    (folder / "initrd").write_bytes(_run("cpio", "-o", "-H", "newc", cwd=tree, input=names.encode()))
    return folder / "initrd"


def run_guest(folder):
    """Returns the console's text. What the guest wrote is in `folder`/out."""
    image, version = _kernel(folder)
    (folder / "out").mkdir()
    command = [
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "max",
        "-m",
        "1024",
        "-nographic",
        "-nic",
        "none",
        "-no-reboot",
    ]
    command += [
        "-kernel",
        image,
        "-initrd",
        _initramfs(folder, version),
        "-append",
        "console=ttyS0 quiet panic=-1 mitigations=off",
    ]
    command += ["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]
    command += ["-virtfs", f"local,path={folder / 'out'},mount_tag=out,security_model=none"]
    console = _run(*command, stdin=subprocess.DEVNULL, timeout=600, text=True, errors="replace")
    shutil.rmtree(folder / "kernel")
    return console
