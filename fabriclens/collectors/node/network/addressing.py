"""What this device is, its ports and addresses, and on a switch its routes."""

from fabriclens.collectors.base import Reading
from fabriclens.collectors.node.network.netlink import Netlink, matches_any
from fabriclens.config import AgentConfig
from fabriclens.model.records import Record, Records


class Addressing:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._netlink = Netlink(config.ignore_ports)

    def read(self, now: float) -> Reading:
        device, interfaces = self._config.name, self._netlink.interfaces()
        names = {index: interface.name for index, interface in interfaces.items()}
        records: Records = {"devices": [{"device": device, "role": self._config.role}], "ports": []}
        for it in interfaces.values():
            port: Record = {
                "device": device,
                "port": it.name,
                "mac": it.mac,
                "network": self._network(it.name),
            }
            records["ports"].append(port | {"parent": names.get(it.parent or 0)})
        records["addresses"] = [
            {"device": device, "port": names[i], "ip": ip}
            for i, ip in self._netlink.addresses()
            if i in names
        ]
        if self._config.role == "switch":
            records["routes"] = [
                {"device": device, "destination": prefix, "out_port": names[i]}
                for prefix, i in self._netlink.routes()
                if i in names
            ]
        return Reading(records, complete=frozenset({"ports", "addresses", "routes"}))

    def _network(self, port: str) -> str | None:
        if matches_any(port, self._config.management_ports):
            return "management"
        return "storage" if matches_any(port, self._config.storage_ports) else None
