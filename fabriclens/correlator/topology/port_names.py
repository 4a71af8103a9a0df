"""One name for each device and port, however the sources spell them. What is ambiguous stays apart."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from fabriclens.correlator.topology.graph import Port
from fabriclens.model.grouping import grouped
from fabriclens.model.names import mac_name, port_key, short_name
from fabriclens.store.queries.facts import Fact

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value", bound=Hashable)


def _unique(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, Value]:
    values: dict[Key, set[Value]] = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _is_bare_number(name: str) -> bool:
    return name.isdecimal() or name.startswith("0x")


class PortNames:
    def __init__(
        self,
        placed: Iterable[str],
        devices: Sequence[Fact],
        ports: Sequence[Fact],
        addresses: Sequence[Fact],
        ends: Sequence[Port],
    ) -> None:
        """`ends` are those of the links. Of several spellings, that of an earlier argument is used."""
        placed = sorted(placed)
        spelled = list(dict.fromkeys([*(Port(fact["device"], fact["port"]) for fact in ports), *ends]))
        known = dict.fromkeys([*placed, *(fact["device"] for fact in devices), *(p.device for p in spelled)])
        # leaf1.pod1 and leaf1.pod2 are two switches.
        self._domains = _unique((short_name(n).casefold(), n.casefold()) for n in known if short_name(n) != n)
        self._by_key = {self._key(name): name for name in reversed(known)}
        # Its neighbours may know a switch by another name than we poll it by.
        own = {self._key(fact["device"]) for fact in devices}
        aliases = _unique((self._key(fact["alias"]), fact["device"]) for fact in devices if fact["alias"])
        self._by_key |= {
            key: self._by_key[self._key(name)] for key, name in aliases.items() if key not in own
        }
        self._devices = {name: self._by_key[self._key(name)] for name in known} | {h: h for h in placed}
        numbered = [(fact[column], fact["device"]) for fact in devices for column in ("guid", "address")]
        numbered += [(fact["ip"].split("/")[0], fact["device"]) for fact in addresses]
        self._devices |= _unique((n, self.device(name)) for n, name in numbered if n and n != name)
        self._devices |= {host: host for host in placed}
        self._device_spellings = grouped((name, spelling) for spelling, name in self._devices.items())

        self._ports: dict[tuple[str, str], Port] = {}
        for device, name in spelled:
            self._ports.setdefault((self.device(device), port_key(name)), Port(self.device(device), name))
        self._by_mac: dict[str, Port] = {}
        self._same: dict[Port, Port] = {}
        self._add_aliases(ports)
        switches = {self.device(fact["device"]) for fact in devices if fact["role"] == "switch"}
        self._add_adapters(ports, switches, set(placed))
        self._resolved = {spelling: self._resolve(*spelling) for spelling in spelled}
        self._spellings = grouped((port, other) for other, port in self._resolved.items() if other != port)
        self._sampled_as: Mapping[str, list[str]] = {}

    def with_sampled(self, devices: Iterable[str]) -> "PortNames":
        """Samples of ports may spell a device as no fact does, and yet its ports as the facts do."""
        names = copy.copy(self)
        names._sampled_as = self.respelled(devices)
        return names if names._sampled_as else self

    def respelled(self, spellings: Iterable[str]) -> Mapping[str, list[str]]:
        """By device: those of these spellings that are not its name."""
        return grouped((name, it) for it in sorted(spellings) if (name := self.device(it)) != it)

    def _key(self, name: str) -> str:
        short = short_name(name).casefold() if "." in name else name.casefold()
        return short if self._domains.get(short) == name.casefold() else name.casefold()

    def device(self, name: str) -> str:
        if known := self._devices.get(name) or self._by_key.get(self._key(name)):
            return known
        # Only samples or events spell it with its domain.
        short = short_name(name).casefold()
        return name if short in self._domains else self._by_key.get(short, name)

    def port(self, device: str, name: str) -> Port:
        return self._resolved.get(Port(device, name)) or self._resolve(device, name)

    def device_spellings(self, names: Iterable[str]) -> list[str]:
        known, sampled = self._device_spellings, self._sampled_as
        return sorted({it for name in names for it in (name, *known.get(name, ()), *sampled.get(name, ()))})

    def other_spellings(self, port: Port) -> Sequence[Port]:
        known = self._spellings.get(port, ())
        if not (devices := self._sampled_as.get(port.device)):
            return known
        sampled = (Port(device, it.name) for device in devices for it in (port, *known))
        return list(dict.fromkeys([*known, *sampled]))

    def _resolve(self, device: str, name: str) -> Port:
        device = self.device(device)
        if (owner := self._by_mac.get(name)) and (owner.device == device or mac_name(device)):
            return owner
        port = self._ports.get((device, port_key(name))) or Port(device, name)
        return self._same.get(port, port)

    def _add_aliases(self, facts: Sequence[Fact]) -> None:
        """What else a device calls its ports: an alias, an ifIndex, a MAC address."""
        described = [
            (self._resolve(f["device"], f["port"]), f)
            for f in facts
            if f["alias"] or f["if_index"] or f["mac"]
        ]
        # On SONiC, one port's alias may be another's name.
        aliased = {(port.device, port_key(port.name)) for port, fact in described if fact["alias"]}
        others = [((port.device, port_key(fact["alias"])), port) for port, fact in described if fact["alias"]]
        others += [
            ((port.device, str(fact["if_index"])), port)
            for port, fact in described
            if fact["if_index"] and port.name != str(fact["if_index"])
        ]
        self._ports |= {key: port for key, port in _unique(others).items() if key not in aliased}
        self._by_mac = _unique((mac_name(fact["mac"]) or "", port) for port, fact in described if fact["mac"])
        self._by_mac.pop("", None)

    def _add_adapters(self, facts: Sequence[Fact], switches: set[str], placed: set[str]) -> None:
        """The subnet knows an adapter by a description that may be any text; its host knows better."""
        by_guid: dict[str, set[Port]] = defaultdict(set)
        for fact in facts:
            if fact["guid"] and (port := self._resolve(fact["device"], fact["port"])).device not in switches:
                by_guid[fact["guid"].lower().removeprefix("0x").lstrip("0")].add(port)

        def is_makeshift(port: Port) -> bool:
            return _is_bare_number(port.name) or port.name.startswith("HCA")

        for ports in by_guid.values():
            best = min(
                ports, key=lambda p: (is_makeshift(p), p.device not in placed, _is_bare_number(p.device), p)
            )
            # All the ports of a switch share one GUID.
            numbered = [port.device for port in ports if port.name.isdecimal()]
            if len(set(numbered)) == len(numbered):
                self._same |= {
                    p: best for p in ports if p != best and (is_makeshift(p) or p.device != best.device)
                }
