"""Counters on a step's time grid. Ports are fetched as the analysis reaches them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats
from fabriclens.correlator.timegrid import TimeGrid, as_intervals, first_known, ratio
from fabriclens.correlator.topology.graph import Port, Topology
from fabriclens.model.units import BYTES_PER_GBIT
from fabriclens.store.queries.series import PORT_MEASURES, Readings

# Neither an InfiniBand tick nor a pause frame has a known length. These put them on the scale of a
# share of time; rules compare such values with each other and keep absolute limits loose.
TICK_S = 4e-9
PAUSE_FRAME_S = 1e-4
# Polls are not timed exactly. Traffic this far above a link's planned speed proves the plan wrong.
MAX_OVER_NOMINAL = 1.3
USUAL_PACKET_BYTES = 4096  # RDMA's largest MTU; it stands in where packets are not counted
LOAD_MEASURES = ("tx_bytes", "rx_bytes", "gbps")
PACKET_MEASURES = ("tx_packets", "rx_packets", "tx_bytes", "rx_bytes")


@dataclass(frozen=True)
class Gauges:
    """Point samples of GPUs, hosts or ranks: one row for each."""

    values: dict[str, Floats]
    spacing_s: float

    @classmethod
    def lay(cls, grid: TimeGrid, readings: Readings, count: int, alone_s: float) -> "Gauges":
        intervals, spacing = as_intervals(readings, alone_s)
        return cls(grid.lay(intervals, count), spacing)

    def __getitem__(self, measure: str) -> Floats:
        return self.values[measure]


class PortCounters:
    """Each method gives one row per port asked for. Counters are per second."""

    def __init__(
        self, grid: TimeGrid, topology: Topology, read: Callable[[Sequence[Port]], Readings]
    ) -> None:
        self._grid, self.topology, self._read = grid, topology, read
        self._rows: dict[Port | None, int] = {None: 0}
        self._cached: set[Port] = set()
        self._values: dict[str, Floats | None] = dict.fromkeys(PORT_MEASURES)

    def fetch(self, ports: Iterable[Port]) -> None:
        """Read these ports and their peers in one query."""
        peers, new = self.topology.peers, [port for port in ports if port not in self._rows]
        missing = list(dict.fromkeys(end for port in new for end in (port, peers.get(port, port))))
        if not missing:
            return
        known, readings = len(self._rows), self._read(missing)
        self._cached.update(missing[row] for row in readings.respread)
        for name, values in self._grid.lay(readings, len(missing)).items():
            held = self._values[name]
            if held is not None or np.isfinite(values).any():
                earlier = np.full((known, self._grid.size), np.nan) if held is None else held
                self._values[name] = np.concatenate([earlier, values])
        self._rows.update({port: known + position for position, port in enumerate(missing)})

    def own(self, measure: str, ports: Sequence[Port]) -> Floats:
        self.fetch(ports)
        return self._take(measure, ports)

    def far_end(self, measure: str, ports: Sequence[Port]) -> Floats:
        """What the other end of each cable counted."""
        self.fetch(ports)
        return self._take(measure, [self.topology.peers.get(port) for port in ports])

    def sent(self, ports: Sequence[Port]) -> Floats:
        own, far_end = self.own("tx_bytes", ports), self.far_end("rx_bytes", ports)
        if self._cached:
            peers = self.topology.peers
            worse = np.array([it in self._cached and peers.get(it) not in self._cached for it in ports], bool)
            own = np.where(worse[:, None] & np.isfinite(far_end), np.nan, own)
        return first_known(own, far_end)

    def packets(self, ports: Sequence[Port]) -> Floats:
        estimate = self.sent(ports) / USUAL_PACKET_BYTES
        return first_known(self.own("tx_packets", ports), self.far_end("rx_packets", ports), estimate)

    def gbps(self, ports: Sequence[Port]) -> Floats:
        return np.fmin(self.own("gbps", ports), self.far_end("gbps", ports))

    def load(self, ports: Sequence[Port]) -> Floats:
        """Traffic as a share of the speed that the link had then."""
        nominal = np.array([self.topology.nominal_gbps.get(port, np.nan) for port in ports]).reshape(-1, 1)
        gbps = first_known(self.own("gbps", ports), self.far_end("gbps", ports), nominal)
        sent = self.sent(ports) / BYTES_PER_GBIT
        # A shaped or virtual link is slower than its port says, unless its traffic proves the plan wrong.
        shaped = (nominal < gbps) & ~(sent > MAX_OVER_NOMINAL * nominal).any(axis=1, keepdims=True)
        return np.minimum(ratio(sent, np.where(shaped, nominal, gbps)), 1)

    def per_packet(self, measure: str, ports: Sequence[Port]) -> Floats:
        return self.own(measure, ports) / np.maximum(self.packets(ports), 1)

    def paused(self, ports: Sequence[Port]) -> Floats:
        """The share of time for which the peer stopped this port, where that is counted."""
        return np.fmax(self.own("pause_received_s", ports), self.far_end("pause_sent_s", ports))

    def pause_frames(self, ports: Sequence[Port]) -> Floats:
        return np.fmax(self.own("pause_received_frames", ports), self.far_end("pause_sent_frames", ports))

    def held(self, ports: Sequence[Port]) -> Floats:
        """Back-pressure on one scale, from pause time, else credit waits, else pause frames."""
        waits, frames = self.own("xmit_wait", ports) * TICK_S, self.pause_frames(ports) * PAUSE_FRAME_S
        return first_known(self.paused(ports), waits, frames)

    def pausing(self, ports: Sequence[Port]) -> Floats:
        """The back-pressure that a port puts on its peer, by its own count, on the scale of `held`."""
        frames = self.own("pause_sent_frames", ports) * PAUSE_FRAME_S
        return first_known(self.own("pause_sent_s", ports), frames)

    def _take(self, measure: str, ports: Sequence[Port | None]) -> Floats:
        values = self._values[measure]
        if values is None:
            return np.full((len(ports), self._grid.size), np.nan)
        return values[[self._rows[port] for port in ports]]
