"""Which rows of an overview stand out, so that a cause might be found in their samples.

Each floor lies below the threshold of the cause that it serves.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fabriclens.arrays import Floats, Ints
from fabriclens.correlator.telemetry.counters import PAUSE_FRAME_S, TICK_S
from fabriclens.correlator.timegrid import first_known, quantile, ratio
from fabriclens.store.queries.summaries import Summary

# For what a healthy fabric never shows, and for what it shows all day.
MAX_FAULTY, MAX_BUSY = 48, 6
# They are compared with a sample of their peers, which has to outnumber them.
MAX_ODD = 6
MIN_SHARE = 5e-6
# In the unit of `heard`: seconds for ports, samples for GPUs.
PORT_HOLE, GPU_HOLE = 40, 3.5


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
    yield OutlierTest(high - 1.5 * mean, floor, MAX_BUSY)
    yield OutlierTest(mean, floor, MAX_BUSY // 3)


def link_signs(own: Summary, far_end: Summary, nominal_gbps: Floats) -> Iterator[OutlierTest]:
    """Of directed links, given the ports at their two ends."""
    sent, most_sent = (
        first_known(own.mean("tx_bytes"), far_end.mean("rx_bytes")),
        first_known(own.high("tx_bytes"), far_end.high("rx_bytes")),
    )
    packets = np.fmax(first_known(own.mean("tx_packets"), far_end.mean("rx_packets"), sent / 4096), 1)
    gbps = np.fmin(nominal_gbps, first_known(own.mean("gbps"), far_end.mean("gbps")))
    least_gbps = np.fmin(own.low("gbps"), far_end.low("gbps"))
    # A link that has just fallen comes before one that has been dark for a week.
    falls = np.nan_to_num(np.fmax(own.mean("link_downs"), far_end.mean("link_downs"))) > 0
    lost_speed = 1 - ratio(least_gbps, first_known(nominal_gbps, gbps))
    yield OutlierTest(
        (np.nan_to_num(lost_speed) + falls) * (1 + (sent > 0)), 0.01, MAX_FAULTY, "outages or low speed"
    )
    yield OutlierTest(far_end.high("rx_errors") / packets, MIN_SHARE, MAX_FAULTY, "damaged frames")
    yield OutlierTest(own.high("retransmits") / packets, MIN_SHARE, 2 * MAX_ODD, "retransmits")
    yield OutlierTest(np.fmax(own.high("tx_discards"), far_end.high("rx_discards")), 0, 2 * MAX_BUSY)
    yield OutlierTest((own.mean("tx_packets") - far_end.mean("rx_packets")) / packets, 1e-3, MAX_BUSY)

    def held(of_own: Floats, of_peer: Floats, waits: Floats, got: Floats, gave: Floats) -> Floats:
        return first_known(np.fmax(of_own, of_peer), waits * TICK_S, np.fmax(got, gave) * PAUSE_FRAME_S)

    most_held, usually_held = (
        held(
            near("pause_received_s"),
            far("pause_sent_s"),
            near("xmit_wait"),
            near("pause_received_frames"),
            far("pause_sent_frames"),
        )
        for near, far in ((own.high, far_end.high), (own.mean, far_end.mean))
    )
    timed = np.isfinite(np.fmax(own.mean("pause_received_s"), far_end.mean("pause_sent_s")))
    yield OutlierTest((most_held - 1.5 * usually_held) * np.where(timed, 1, 100), 0.005, 4 * MAX_BUSY)
    yield OutlierTest(usually_held, 0.01, 2 * MAX_BUSY)
    load, most_load = ratio(sent, gbps * 125e6), ratio(most_sent, gbps * 125e6)
    yield OutlierTest(most_load - 1.1 * load, 0.02, 2 * MAX_BUSY)
    yield OutlierTest(load, 0.7, 2 * MAX_BUSY)
    yield OutlierTest(load, 0, 1)
    for measure, floor in (("ecn_marked", 2e-4), ("cnp_received", 5e-6)):
        yield from _burst_and_level(own.high(measure) / packets, own.mean(measure) / packets, floor)
    yield from _burst_and_level(own.high("queue_max_bytes"), own.mean("queue_max_bytes"), 25e3)
    yield OutlierTest(_below_peers(own.low("pcie_gbps")), 0.2, MAX_ODD, "a slow PCIe link")
    yield OutlierTest(own.mean("cnp_ignored"), 0, MAX_ODD)
    yield OutlierTest(ratio(own.mean("unpaused_bytes"), sent), 0.05, MAX_ODD)
    yield OutlierTest(_unheard(own.heard), PORT_HOLE, MAX_BUSY)


def setting_signs(nics: Summary) -> Iterator[OutlierTest]:
    for setting in map(nics.mean, ("mtu", "pfc_mask")):
        yield OutlierTest(
            np.abs(setting - quantile(setting, 0.5)), 0.01, MAX_ODD, "unusual MTU or PFC settings"
        )


def gpu_signs(gpus: Summary) -> Iterator[OutlierTest]:
    clocks = gpus.mean("sm_clock_mhz")
    yield OutlierTest(
        np.fmax(gpus.mean("too_hot"), gpus.mean("braked")), 0, 3 * MAX_ODD, "thermal or power slowdown"
    )
    yield OutlierTest(_below_peers(gpus.low("sm_clock_mhz")), 0.04, 2 * MAX_ODD)
    yield OutlierTest(_below_peers(clocks), 0.01, MAX_ODD)
    # The slowest and the fastest, whose spread a verdict tells.
    yield from (OutlierTest(level, -np.inf, 1) for level in (clocks, -clocks))
    yield OutlierTest(_below_peers(gpus.low("pcie_gbps")), 0.2, MAX_ODD, "a slow PCIe link")
    yield OutlierTest(_below_peers(gpus.mean("utilization")), 0.02, MAX_ODD)
    yield OutlierTest(_unheard(gpus.heard), GPU_HOLE, MAX_ODD)
