"""When each device is polled, how wrong its clock is, and which samples get lost."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabriclens.arrays import Floats
from fabriclens.simulator import conditions
from fabriclens.simulator.faults import Span
from fabriclens.simulator.scene import Scene

Columns = dict[str, Any]


class Polls:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.chance = np.random.default_rng(scene.seed)
        devices = sorted({device for device, _ in scene.fabric.ports})
        skew = scene.polling.skew_s
        self.offset = {
            device: scene.epoch + self.chance.uniform(-skew, skew) + scene.clock_error_s(device)
            for device in devices
        }
        self._phase = {device: self.chance.random() for device in devices}

    def edges(self, device: str) -> Floats:
        """The true times of a device's polls."""
        interval = self._scene.poll_s(device)
        return np.arange(self._phase[device] * interval, self._scene.duration_s, interval, dtype=np.float64)

    def refreshes(self, device: str) -> Floats:
        """For each poll, the true time of the counters that it reads."""
        scene, edges = self._scene, self.edges(device)
        if not scene.conditions.cached_counters:
            return edges
        chance = scene.chance_of(f"cache of {device}")
        timer_s = scene.poll_s(device) * chance.uniform(*conditions.SWITCH_REFRESH_POLLS)
        timer_s = conditions.NIC_REFRESH_S if device in scene.fabric.hosts else timer_s
        timer_s *= chance.uniform(1, 1.1)
        return np.maximum(edges - (edges + chance.uniform(0, timer_s)) % timer_s, 0).round(6)

    def answers(self, device: str) -> NDArray[np.bool_]:
        """For each interval between polls: false while a glitch keeps the device silent."""
        scene, times = self._scene, self.edges(device)[1:]
        chance = scene.chance_of(f"silence of {device}")
        silences = chance.poisson(
            scene.conditions.glitches * conditions.GLITCHES_PER_DEVICE_S * scene.duration_s / 4
        )
        answers = np.ones(len(times), bool)
        for start in chance.uniform(0, scene.duration_s, silences):
            answers &= (times < start) | (times > start + chance.uniform(*conditions.SILENCE_S))
        return answers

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
