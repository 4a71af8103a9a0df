"""A routed leaf-spine of shaped links, and a management network beside it."""

from typing import NamedTuple

from tests.lab import monitoring
from tests.lab.machines import (
    FOLDER,
    MANAGED,
    MANAGEMENT_IPS,
    NODES,
    SWITCHES,
    namespace,
    run,
    run_on,
    start_on,
)

MTU = 4200


class Cable(NamedTuple):
    lower: str
    lower_port: str
    upper: str
    upper_port: str
    subnet: str
    mbit: int

    @property
    def ends(self):
        return (self.lower, self.lower_port), (self.upper, self.upper_port)

    @property
    def bridge(self):
        return f"{self.lower}{self.lower_port}"

    def ip(self, device):
        return f"{self.subnet}.{int(device == self.lower)}"


LEAF_OF = {"n1": "leaf1", "n2": "leaf1", "n3": "leaf2", "n4": "leaf2"}
# Fixed routes keep paths repeatable: n1 and n3 talk over spine1, n2 and n4 over spine2.
SPINE_TO = {"n1": "spine1", "n3": "spine1", "n2": "spine2", "n4": "spine2"}
CABLES = (
    *(
        Cable(node, "eth0", LEAF_OF[node], f"swp{i % 2 + 1}", f"10.78.{i + 1}", 400)
        for i, node in enumerate(NODES)
    ),
    *(
        Cable(f"leaf{a}", f"up{b}", f"spine{b}", f"swp{a}", f"10.79.{a}{b}", 200)
        for a in (1, 2)
        for b in (1, 2)
    ),
)


def cable_between(one, other):
    return next(cable for cable in CABLES if {cable.lower, cable.upper} == {one, other})


def node_ip(node):
    return cable_between(node, LEAF_OF[node]).ip(node)


def _ip(machine, *commands):
    run("ip", "-n", namespace(machine), "-batch", "-", stdin="\n".join(commands))


def build():
    _ip(
        "ctl",
        "link add mgmt type bridge",
        f"addr add {MANAGEMENT_IPS['ctl']}/24 dev mgmt",
        "link set mgmt up",
    )
    for machine in MANAGED[1:]:
        _ip(
            "ctl",
            f"link add {machine} type veth peer name mgmt0 netns {namespace(machine)}",
            f"link set {machine} master mgmt up",
        )
        _ip(machine, f"addr add {MANAGEMENT_IPS[machine]}/24 dev mgmt0", "link set mgmt0 up")
    for switch in SWITCHES:
        run_on(
            switch,
            "sysctl",
            "net.ipv4.ip_forward=1",
            "net.ipv4.conf.all.rp_filter=0",
            "net.ipv4.conf.default.rp_filter=0",
        )
    for cable in CABLES:
        _lay(cable)
    for node in NODES:
        leaf = LEAF_OF[node]
        # BBR, the default, hides loss.
        _ip(node, f"route add 10.78.0.0/15 via {cable_between(node, leaf).ip(leaf)} congctl cubic")
        for spine in ("spine1", "spine2"):
            _ip(spine, f"route add {node_ip(node)}/32 via {cable_between(leaf, spine).ip(leaf)}")
    for leaf in ("leaf1", "leaf2"):
        route(leaf)
    (FOLDER / "lldpd.conf").write_text("configure lldp tx-interval 2\nconfigure lldp portidsubtype ifname\n")
    monitoring.start_snmp(CABLES)
    for machine in (*NODES, *SWITCHES):
        agentx = ("-x", "-X", "/run/agentx") if machine in SWITCHES else ()
        start_on(machine, "lldpd", "lldpd", "-d", *agentx, "-I", "eth0,swp*,up*", "-O", FOLDER / "lldpd.conf")


def _lay(cable):
    """A bridge that passes LLDP sits between the two ends, so that packets can be lost on the wire."""
    _ip(
        "wire",
        f"link add {cable.bridge} type bridge group_fwd_mask 0x4000 mcast_snooping 0",
        f"link set {cable.bridge} addrgenmode none",
        f"link set {cable.bridge} up",
    )
    for side, (device, port) in zip("ab", cable.ends, strict=True):
        inner = cable.bridge + side
        _ip(
            "wire",
            f"link add {inner} mtu {MTU} type veth peer name {port} mtu {MTU} netns {namespace(device)}",
            f"link set {inner} addrgenmode none",
            f"link set {inner} master {cable.bridge} up",
        )
        _ip(device, f"addr add {cable.ip(device)}/31 dev {port}", f"link set {port} up")
        # Counters and loss must see packets of the wire's size.
        run_on(device, "ethtool", "-K", port, "tso", "off", "gso", "off", "gro", "off")
    shape(cable, cable.mbit)


def shape(cable, mbit):
    for device, port in cable.ends:
        run_on(
            device,
            "tc",
            "qdisc",
            "replace",
            "dev",
            port,
            "root",
            "tbf",
            "rate",
            f"{mbit}mbit",
            "burst",
            "64k",
            "limit",
            "512k",
        )


def route(leaf, spine=None):
    """Send all that leaves the leaf over one spine; with none, restore the usual routes."""
    for node in NODES:
        if LEAF_OF[node] != leaf:
            via = spine or SPINE_TO[node]
            _ip(leaf, f"route replace {node_ip(node)}/32 via {cable_between(leaf, via).ip(via)}")
