"""Forwarding tables: which ports a switch uses for a destination."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

NextHops = dict[str, frozenset[str]]
_Prefix = tuple[int, int, int]  # address width, prefix length, the prefix's bits
_GUID_BITS = 64


@lru_cache(maxsize=1 << 17)
def _prefix(destination: str) -> _Prefix | None:
    """A GUID is an exact match in an address family of its own."""
    digits = destination.lower().removeprefix("0x").replace(":", "")
    try:
        network = ipaddress.ip_network(destination, strict=False)
    except ValueError:
        try:
            return _GUID_BITS, _GUID_BITS, int(digits, 16)
        except ValueError:
            return None
    width = network.max_prefixlen
    return width, network.prefixlen, int(network.network_address) >> (width - network.prefixlen)


class RouteTable:
    def __init__(self, routes: Iterable[tuple[str, str, str]] = ()) -> None:
        """`routes` holds (device, destination, out_port)."""
        self._ports: dict[_Prefix, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for device, destination, port in routes:
            if prefix := _prefix(destination):
                self._ports[prefix][device].add(port)
        self._lengths = sorted({prefix[:2] for prefix in self._ports})

    def matches(self, addresses: Iterable[str]) -> tuple[_Prefix, ...]:
        """The routes for the first address that has any, shortest first. Equal matches, equal paths."""
        for address in addresses if self._ports else ():
            if exact := _prefix(address.split("/")[0]):
                width, _, bits = exact
                candidates = ((w, length, bits >> (w - length)) for w, length in self._lengths if w == width)
                if found := tuple(prefix for prefix in candidates if prefix in self._ports):
                    return found
        return ()

    def next_hops(self, matches: tuple[_Prefix, ...]) -> NextHops:
        """Each device's ports under its longest match."""
        return {device: frozenset(ports) for match in matches for device, ports in self._ports[match].items()}
