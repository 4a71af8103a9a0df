"""The collectors that make up the agent."""

from fabriclens.collectors.base import Collector
from fabriclens.collectors.node.addressing import Addressing
from fabriclens.collectors.node.lldp import Neighbours
from fabriclens.collectors.node.placements import Placements
from fabriclens.collectors.node.ports import PortCounters
from fabriclens.collectors.node.pressure import Pressure
from fabriclens.collectors.node.processes import JobProcesses
from fabriclens.collectors.node.progress import Progress
from fabriclens.config import AgentConfig


def node_collectors(config: AgentConfig) -> list[Collector]:
    collectors = [
        Collector("ports", config.interval_s, PortCounters(config).read),
        Collector("addressing", config.topology_interval_s, Addressing(config).read),
        Collector("lldp", config.topology_interval_s, Neighbours(config).read),
    ]
    if config.role == "host":
        processes = JobProcesses(config.proc, config.name, fresh_s=config.interval_s / 2)
        collectors += [
            Collector("placements", config.interval_s, Placements(config, processes).read),
            Collector("pressure", config.interval_s, Pressure(config, processes).read),
            Collector("progress", config.interval_s, Progress(config, processes).read),
        ]
    return collectors
