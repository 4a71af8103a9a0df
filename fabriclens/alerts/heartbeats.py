"""Which devices have stopped reporting."""

from collections.abc import Iterable
from dataclasses import dataclass

from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.store.queries.latest import read_last_polls

FIRST_LOOK_BACK_S, LOOK_BACK_S = 3600, 600  # The first look must also find those that fell silent before it.
MISSED_POLLS = 3  # One or two may be lost or late.
FOLLOW_S = 7 * 86_400  # After this long, a silent device or a fallen link is taken to have been removed.
SAME_POLL_S, ROUNDING_S = 0.01, 0.001  # Stamps that differ by no more are one.


@dataclass(frozen=True)
class Heartbeat:
    stamp: float
    """By the device's clock."""
    noticed: float
    """By ours, so that neither a slow clock nor our own restart passes for silence."""
    interval_s: float = 0


class Heartbeats:
    def __init__(self, silent_after_s: float, known_silent: Iterable[tuple[str, float]] = ()) -> None:
        self._silent_after_s = silent_after_s
        self._look_back_s = FIRST_LOOK_BACK_S
        self.heard = {device: Heartbeat(stamp, 0) for device, stamp in known_silent}
        self.silent: dict[str, float] = {}
        """The time of each one's last sample."""

    def listen(self, snapshot: ClusterSnapshot, now: float) -> None:
        polls = read_last_polls(snapshot.engine, snapshot.name, now - self._look_back_s, now + LOOK_BACK_S)
        self._look_back_s = LOOK_BACK_S
        for spelling, stamp, interval_s in polls:
            device = snapshot.fabric.names.device(spelling)
            if device != spelling:
                self.heard.pop(spelling, None)
            if device not in self.heard or stamp > self.heard[device].stamp + SAME_POLL_S:
                self.heard[device] = Heartbeat(stamp, now, interval_s)
        self.heard = {device: heard for device, heard in self.heard.items() if now - heard.stamp < FOLLOW_S}
        self.silent = {
            device: heard.stamp
            for device, heard in self.heard.items()
            if now - heard.noticed > max(self._silent_after_s, MISSED_POLLS * heard.interval_s)
        }

    def reports(self, device: str) -> bool:
        return device in self.heard and device not in self.silent

    def is_overdue(self, device: str, since: float, polls: int) -> bool:
        """Not silent yet, but its samples do not reach this many intervals past that time."""
        heard = self.heard.get(device)
        return bool(
            heard and self.reports(device) and heard.stamp <= since + polls * heard.interval_s + ROUNDING_S
        )
