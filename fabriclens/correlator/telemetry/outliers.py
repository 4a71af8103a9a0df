"""Which rows of a summary stand out, so that a cause might be found in their samples.

No floor lies above the threshold of the cause that it serves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.telemetry.counters import PAUSE_FRAME_S, TICK_S, USUAL_PACKET_BYTES
from fabriclens.correlator.timegrid import first_known, quantile, ratio
from fabriclens.model.units import BYTES_PER_GBIT
from fabriclens.store.queries.summaries import Summary

# The rows read for a test: of what a healthy fabric never shows, and of what it shows all day.
MAX_FAULTY_ROWS, MAX_BUSY_ROWS = 48, 6
# A level that never changes explains little. Load, drops and pauses show on many links around one bottleneck.
MAX_LEVEL_ROWS, MAX_LOADED_ROWS, MAX_PAUSED_ROWS = 2, 12, 24
MAX_THROTTLED_ROWS = 18  # one hot host throttles all its GPUs
# These are compared with a sample of their peers, which has to outnumber them.
MAX_ODD_ROWS = 6
MAX_SPREAD_ROWS = 12  # retransmits and low clocks come on several NICs or GPUs of a host at once
# Of packets: damaged or resent, gone between a cable's ends, marked with ECN, and answered by a CNP.
ERROR_SHARE, MISSING_SHARE, MARKED_SHARE, NOTIFIED_SHARE = 5e-6, 1e-3, 2e-4, 5e-6
QUEUE_BYTES = 25e3  # a few packets deep
UNPAUSED_SHARE = 0.05  # of the bytes sent
# Of time held back by the peer: in a burst, and on the whole. A burst that is only estimated, from ticks or
# frames of unknown length, is weighted up so that it is not missed.
PAUSE_BURST_SHARE, PAUSED_SHARE, UNTIMED_PAUSE_WEIGHT = 0.005, 0.01, 100
LOAD_BURST_SHARE, BUSY_LOAD_SHARE = 0.02, 0.7  # of the link's speed
# A burst is what the highest sample has above this many times the mean. Load varies less than the rest.
BURST_RATIO, LOAD_BURST_RATIO = 1.5, 1.1
# Shortfalls: against a link's nominal speed, and against the median of the peers.
SPEED_SHARE, PCIE_SHARE, LOWEST_CLOCK_SHARE, MEAN_CLOCK_SHARE, USE_SHARE = 0.01, 0.2, 0.04, 0.01, 0.02
SETTING_TOLERANCE = 0.01  # settings are whole numbers, and their means are not exact
# A gap of a few samples, in the unit of `heard`.
PORT_GAP_S, GPU_GAP_SAMPLES = 40, 3.5


@dataclass(frozen=True)
class OutlierTest:
    level: Floats
    floor: float
    most: int
    fault: str = ""
    """In words, if it is one in itself. Any that goes unread is then a blind spot."""

    @property
    def rows(self) -> Ints:
        """All that show it, the worst first."""
        above = np.flatnonzero(self.level > self.floor)
        return above[np.argsort(-self.level[above], kind="stable")]


def _below_peers(values: Floats) -> Floats:
    return 1 - ratio(values, quantile(values, 0.5))


def _unheard(heard: Floats) -> Floats:
    """What each lacks of the typical one's samples. Those that have none are reported anyway."""
    known = np.where(heard > 0, heard, np.nan)
    lacking: Floats = quantile(known, 0.5) - known
    return lacking


def _burst_and_level(high: Floats, mean: Floats, floor: float) -> Iterator[OutlierTest]:
    yield OutlierTest(high - BURST_RATIO * mean, floor, MAX_BUSY_ROWS)
    yield OutlierTest(mean, floor, MAX_LEVEL_ROWS)


def _held(near: Callable[[str], Floats], far: Callable[[str], Floats]) -> Floats:
    """As `PortCounters.held`."""
    paused = np.fmax(near("pause_received_s"), far("pause_sent_s"))
    frames = np.fmax(near("pause_received_frames"), far("pause_sent_frames"))
    return first_known(paused, near("xmit_wait") * TICK_S, frames * PAUSE_FRAME_S)


def link_tests(own: Summary, far_end: Summary, nominal_gbps: Floats) -> Iterator[OutlierTest]:
    """Of directed links, given the ports at their two ends."""
    sent = first_known(own.mean("tx_bytes"), far_end.mean("rx_bytes"))
    most_sent = first_known(own.high("tx_bytes"), far_end.high("rx_bytes"))
    packets_out, packets_in = own.mean("tx_packets"), far_end.mean("rx_packets")
    packets = np.fmax(first_known(packets_out, packets_in, sent / USUAL_PACKET_BYTES), 1)
    gbps = np.fmin(nominal_gbps, first_known(own.mean("gbps"), far_end.mean("gbps")))
    least_gbps = np.fmin(own.low("gbps"), far_end.low("gbps"))
    # A link that has just fallen comes before one that has been dark for a week.
    falls = np.nan_to_num(np.fmax(own.mean("link_downs"), far_end.mean("link_downs"))) > 0
    lost_speed = 1 - ratio(least_gbps, first_known(nominal_gbps, gbps))
    outage = (np.nan_to_num(lost_speed) + falls) * (1 + (sent > 0))
    yield OutlierTest(outage, SPEED_SHARE, MAX_FAULTY_ROWS, "outages or low speed")
    yield OutlierTest(far_end.high("rx_errors") / packets, ERROR_SHARE, MAX_FAULTY_ROWS, "damaged frames")
    yield OutlierTest(own.high("retransmits") / packets, ERROR_SHARE, MAX_SPREAD_ROWS, "retransmits")
    yield OutlierTest(np.fmax(own.high("tx_discards"), far_end.high("rx_discards")), 0, MAX_LOADED_ROWS)
    yield OutlierTest((packets_out - packets_in) / packets, MISSING_SHARE, MAX_BUSY_ROWS)
    most_held, usually_held = _held(own.high, far_end.high), _held(own.mean, far_end.mean)
    timed = np.isfinite(np.fmax(own.mean("pause_received_s"), far_end.mean("pause_sent_s")))
    pause_burst = (most_held - BURST_RATIO * usually_held) * np.where(timed, 1, UNTIMED_PAUSE_WEIGHT)
    yield OutlierTest(pause_burst, PAUSE_BURST_SHARE, MAX_PAUSED_ROWS)
    yield OutlierTest(usually_held, PAUSED_SHARE, MAX_LOADED_ROWS)
    load, most_load = ratio(sent, gbps * BYTES_PER_GBIT), ratio(most_sent, gbps * BYTES_PER_GBIT)
    yield OutlierTest(most_load - LOAD_BURST_RATIO * load, LOAD_BURST_SHARE, MAX_LOADED_ROWS)
    yield OutlierTest(load, BUSY_LOAD_SHARE, MAX_LOADED_ROWS)
    yield OutlierTest(load, 0, 1)
    for measure, floor in (("ecn_marked", MARKED_SHARE), ("cnp_received", NOTIFIED_SHARE)):
        yield from _burst_and_level(own.high(measure) / packets, own.mean(measure) / packets, floor)
    yield from _burst_and_level(own.high("queue_max_bytes"), own.mean("queue_max_bytes"), QUEUE_BYTES)
    yield OutlierTest(_below_peers(own.low("pcie_gbps")), PCIE_SHARE, MAX_ODD_ROWS, "a slow PCIe link")
    yield OutlierTest(own.mean("cnp_ignored"), 0, MAX_ODD_ROWS)
    yield OutlierTest(ratio(own.mean("unpaused_bytes"), sent), UNPAUSED_SHARE, MAX_ODD_ROWS)
    yield OutlierTest(_unheard(own.heard), PORT_GAP_S, MAX_BUSY_ROWS)


def setting_tests(nics: Summary) -> Iterator[OutlierTest]:
    for setting in map(nics.mean, ("mtu", "pfc_mask")):
        unlike = np.abs(setting - quantile(setting, 0.5))
        yield OutlierTest(unlike, SETTING_TOLERANCE, MAX_ODD_ROWS, "unusual MTU or PFC settings")


def gpu_tests(gpus: Summary) -> Iterator[OutlierTest]:
    clocks = gpus.mean("sm_clock_mhz")
    throttled = np.fmax(gpus.mean("too_hot"), gpus.mean("braked"))
    yield OutlierTest(throttled, 0, MAX_THROTTLED_ROWS, "thermal or power slowdown")
    yield OutlierTest(_below_peers(gpus.low("sm_clock_mhz")), LOWEST_CLOCK_SHARE, MAX_SPREAD_ROWS)
    yield OutlierTest(_below_peers(clocks), MEAN_CLOCK_SHARE, MAX_ODD_ROWS)
    # The slowest and the fastest, whose spread a verdict tells.
    yield from (OutlierTest(level, -np.inf, 1) for level in (clocks, -clocks))
    yield OutlierTest(_below_peers(gpus.low("pcie_gbps")), PCIE_SHARE, MAX_ODD_ROWS, "a slow PCIe link")
    yield OutlierTest(_below_peers(gpus.mean("utilization")), USE_SHARE, MAX_ODD_ROWS)
    yield OutlierTest(_unheard(gpus.heard), GPU_GAP_SAMPLES, MAX_ODD_ROWS)
