"""Which of a cluster's separate networks computes, stores or manages, where nobody says."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from statistics import median

from fabriclens.model.grouping import grouped

# Without labels, a host port this much slower than the host's fastest is taken for management.
MANAGEMENT_SPEED_RATIO = 5
# A network with this much less bandwidth to the same hosts than another is their front end.
STORAGE_BANDWIDTH_RATIO = 3
# So is one that reaches servers, and has this much less than the others together.
OUTWEIGHED_RATIO = 1.5
# One host that runs no job is as likely a subnet manager.
MIN_SERVERS = 2


@dataclass
class Island:
    """Switches that reach each other without passing through a host."""

    switches: frozenset[str]
    nics: dict[str, list[float | None]] = field(default_factory=lambda: defaultdict(list))
    """The speeds of each host's links into it."""
    network: str = "compute"

    def speed(self) -> float | None:
        speeds = [gbps for links in self.nics.values() for gbps in links if gbps]
        return median(speeds) if speeds else None

    def bandwidth(self, hosts: Iterable[str]) -> float:
        return sum(gbps or 0 for host in hosts for gbps in self.nics.get(host, ()))


def classify(islands: list[Island], job_hosts: Collection[str]) -> None:
    """Only islands that share hosts are compared; one that stands alone computes."""
    speeds = [island.speed() for island in islands]
    on_host = grouped((host, number) for number, island in enumerate(islands) for host in island.nics)
    rivals = [
        {n for host in island.nics for n in on_host[host]} - {own} for own, island in enumerate(islands)
    ]
    for island, speed, others in zip(islands, speeds, rivals, strict=True):
        if speed and any((speeds[n] or 0) >= MANAGEMENT_SPEED_RATIO * speed for n in others):
            island.network = "management"
    fast = {number for number, island in enumerate(islands) if island.network == "compute" and speeds[number]}
    memberships = Counter(host for number in fast for host in islands[number].nics)
    for number in fast:
        island = islands[number]
        shared = [host for host in island.nics if memberships[host] > 1]
        servers = [host for host in island.nics if memberships[host] == 1 and host not in job_hosts]
        own, widths = island.bandwidth(shared), [islands[n].bandwidth(shared) for n in rivals[number] & fast]
        # A rail of its own is outweighed by the other rails too, but reaches no servers.
        outweighed = len(servers) >= MIN_SERVERS and sum(widths) > OUTWEIGHED_RATIO * own
        if widths and (max(widths) >= STORAGE_BANDWIDTH_RATIO * own or outweighed):
            island.network = "storage"
