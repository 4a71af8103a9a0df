"""When each device is polled, how wrong its clock is, and which samples get lost."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabriclens.arrays import Floats
from fabriclens.simulator.faults import Span
from fabriclens.simulator.scene import Scene

Columns = dict[str, Any]


class Polls:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.chance = np.random.default_rng(scene.seed)
        devices = sorted({device for device, _ in scene.fabric.ports})
        skew = scene.polling.skew_s
        self.offset = {device: scene.epoch + self.chance.uniform(-skew, skew) for device in devices}
        self._phase = {device: self.chance.random() for device in devices}

    def edges(self, device: str) -> Floats:
        """The true times of a device's polls."""
        polling = self._scene.polling
        interval = polling.interval_s if device in self._scene.fabric.hosts else polling.switch_interval_s
        return np.arange(self._phase[device] * interval, self._scene.duration_s, interval, dtype=np.float64)

    def arrives(self, polls: int) -> NDArray[np.bool_]:
        return self.chance.random(polls) >= self._scene.polling.lost_share


def share_inside(edges: Floats, spans: Iterable[Span]) -> Floats:
    """For each interval between polls."""
    share = np.zeros(len(edges) - 1)
    for start, end in spans:
        share += np.diff(np.clip(edges, start, end)) / np.diff(edges)
    return np.minimum(share, 1)


def stacked(parts: list[Columns]) -> Columns:
    """Join tables whose columns are arrays as long as `ts`, or single values."""
    return {
        name: np.concatenate([np.broadcast_to(p[name], len(p["ts"])) for p in parts]) for name in parts[0]
    }
