"""The Dockerfile's images, and their containers under runc, which is what Docker and containerd call."""

import itertools
import json
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tests.clickhouse import listens
from tests.deploy.machine import PATH, SHARED_FOLDERS, install_in
from tests.requirements import need
from tests.support import ROOT, eventually

# The product refuses Debian's ClickHouse without this adapter.
OLD_CLICKHOUSE = {"PYTHONPATH": "/opt/checkout/tests/old_clickhouse/startup"}
_names, _addresses = itertools.count(), itertools.cycle(range(2, 250))


@dataclass
class Image:
    root: str
    user: int = 0
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    env: dict = field(default_factory=lambda: {"PATH": PATH})


def _instructions(target):
    """Of a stage and those that it builds on. Without a target, Docker builds the last."""
    stages = {}
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if stage := re.fullmatch(r"FROM (\S+) AS (\S+)", line):
            current = stages[stage[2]] = [*stages.get(stage[1], ())]
        elif line and not line.startswith("#"):
            current.append(line.split(maxsplit=1))
    return stages[target] if target else current


def build(machine, target=None):
    """On the machine's own files, in place of the base image, and with nothing downloaded."""
    need("runc")
    image = Image(f"/run/images/{target}/root")
    machine.run(f"""
        mkdir -p /run/images/{target}/{{upper,work,root}}; cd /run/images/{target}
        mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root
        for folder in {" ".join(SHARED_FOLDERS)}; do mount --bind $folder root$folder; done
        # The base image has no Slurm.
        rm -f root/usr/bin/{{squeue,sinfo}}""")
    for instruction, rest in _instructions(target):
        if instruction == "RUN" and "apt-get" not in rest:
            script = install_in("/usr/local") if "pip install" in rest else rest
            machine.run(f"chroot {image.root} sh -ec {shlex.quote(script)}")
        elif instruction == "ENV":
            image.env |= dict(pair.split("=", 1) for pair in shlex.split(rest))
        elif instruction == "USER":
            image.user = int(rest)
        elif instruction == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        elif instruction == "CMD":
            image.command = json.loads(rest)
        else:
            assert instruction in ("RUN", "EXPOSE"), f"{instruction} is not carried out"
    return image


def add_network(machine):
    """A network namespace behind the machine's bridge, and its address."""
    name, address = f"net{next(_names)}", f"192.0.2.{next(_addresses)}"
    machine.run(f"""
        ip netns add {name}; ip link add veth{name} master cni0 up type veth peer name eth0 netns {name}
        ip -n {name} address add {address}/24 dev eth0; ip -n {name} link set eth0 up
        ip -n {name} link set lo up""")
    return f"/run/netns/{name}", address


def start_clickhouse(machine, user="default", password=""):
    """Debian's, on the machine itself."""
    need("clickhouse-server")
    machine.write(
        "/run/clickhouse/users.xml",
        f"""<yandex><profiles><default/></profiles><quotas><default/></quotas><users><{user}>
        <password>{password}</password><networks><ip>::/0</ip></networks>
        <profile>default</profile><quota>default</quota></{user}></users></yandex>""",
    )
    machine.write(
        "/run/clickhouse/config.xml",
        """<yandex><listen_host>0.0.0.0</listen_host><tcp_port>9000</tcp_port><path>/run/clickhouse/</path>
        <users_config>users.xml</users_config><mark_cache_size>100000000</mark_cache_size>
        <logger><level>warning</level><console>1</console></logger><timezone>UTC</timezone></yandex>""",
    )
    machine.run("systemd-run --unit=clickhouse clickhouse-server --config-file=/run/clickhouse/config.xml")
    eventually(lambda: listens(9000))


def _all_capabilities(machine):
    listed = re.search(r"bounding set: (\S+)", machine.run("setpriv --dump"))[1]
    return [name.upper() for name in listed.split(",")]


@dataclass
class Container:
    """As containerd sets one up, but for seccomp and AppArmor."""

    machine: object
    image: Image
    arguments: list
    env: dict
    mounts: dict
    """For each place, its source and whether it is read-only."""
    user: int
    groups: tuple = ()
    capabilities: tuple = ()
    privileged: bool = False
    read_only: bool = True
    no_new_privileges: bool = True
    network: str | None = None
    """Else the machine's."""
    host_pids: bool = False
    cgroup: str = ""
    name: str = field(default_factory=lambda: f"container{next(_names)}")

    def start(self):
        bundle = f"/run/bundles/{self.name}"
        self.machine.write(f"{bundle}/config.json", json.dumps(self._specification()))
        self.machine.run(f"""cd {bundle}; rm -f status; set +e
            (runc run --no-new-keyring {self.name}; echo $? > status) >> /var/log/units/{self.name} 2>&1 &""")
        return self

    @property
    def log(self):
        return self.machine.log(self.name)

    def status(self):
        """Empty while it runs."""
        file = self.machine.path(f"/run/bundles/{self.name}/status")
        return file.read_text().strip() if file.exists() else ""

    def wait(self):
        return int(eventually(self.status))

    def until(self, condition):
        def met():
            assert not self.status(), self.log
            return condition()

        return eventually(met)

    def stop(self):
        self.machine.run(f"runc kill {self.name} TERM")
        return self.wait()

    def execute(self, *command):
        return self.machine.run(shlex.join(["runc", "exec", self.name, *command]))

    def _specification(self):
        added = _all_capabilities(self.machine) if self.privileged else self.capabilities
        held = [f"CAP_{name}" for name in added]
        users = self.machine.path(f"{self.image.root}/etc/passwd").read_text().splitlines()
        group = next((int(user.split(":")[3]) for user in users if user.split(":")[2] == str(self.user)), 0)
        kinds = ["mount", "ipc", "uts", *["pid"] * (not self.host_pids), *["cgroup"] * (not self.privileged)]
        network = [{"type": "network", "path": self.network}] if self.network else []
        own = {"/proc": "proc", "/dev": "tmpfs", "/dev/pts": "devpts", "/dev/shm": "tmpfs", "/sys": "sysfs"}
        mounts = [
            {"destination": place, "type": kind, "source": kind, "options": ["ro"] * (kind == "sysfs")}
            for place, kind in own.items()
        ]
        mounts += [
            {"destination": place, "source": source, "options": ["rbind", "ro" if read_only else "rw"]}
            for place, (source, read_only) in sorted(self.mounts.items())
        ]
        devices = self._host_devices() if self.privileged else []
        return {
            "ociVersion": "1.0.2",
            "root": {"path": self.image.root, "readonly": self.read_only},
            "process": {
                "args": self.arguments,
                "env": [f"{name}={value}" for name, value in (self.image.env | self.env).items()],
                "cwd": "/",
                "user": {"uid": self.user, "gid": group, "additionalGids": self.groups},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), held),
                "noNewPrivileges": self.no_new_privileges,
            },
            "mounts": mounts,
            "linux": {
                "namespaces": [*({"type": kind} for kind in kinds), *network],
                "cgroupsPath": self.cgroup or f"/containers/{self.name}",
                "readonlyPaths": ["/proc/sys"],
                "devices": devices,
                "resources": {"devices": [{"allow": self.privileged, "access": "rwm"}]},
            },
        }

    def _host_devices(self):
        listed = self.machine.run(r"find /dev -xdev -type c -exec stat -c '%n %Hr %Lr %a %g' {} +")
        return [
            {"path": path, "type": "c", "major": int(major), "minor": int(minor)}
            | {"fileMode": int(mode, 8), "gid": int(group)}
            for path, major, minor, mode, group in map(str.split, listed.splitlines())
            if Path(path).name != "tty"
        ]
