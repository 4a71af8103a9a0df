"""Each driver's counters, as the columns of `port_samples`."""

import re
from collections.abc import Collection, Mapping
from functools import cache

from fabriclens.formats.counters import Counter, add_up

# These stop at their ceiling, where they mean "no longer counting". A wide one never reads just that.
_BITS = {
    4: "local_link_integrity_errors excessive_buffer_overrun_errors",
    8: "link_downed link_error_recovery port_xmit_constraint_errors port_rcv_constraint_errors",
    16: "symbol_error port_rcv_errors port_xmit_discards VL15_dropped "
    "port_rcv_remote_physical_errors port_rcv_switch_relay_errors",
    32: "port_xmit_wait port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets",
}
CEILINGS = {name: 2**bits - 1 for bits, names in _BITS.items() for name in names.split()}
RESET_REMEDY = "`perfquery -R` resets them."


class Vocabulary:
    """For each column, the ways to count it, the best first. The names that a way matches are added up."""

    def __init__(self, **ways: tuple[str, ...]) -> None:
        self._ways = [
            (column, preference, re.compile(pattern))
            for column, patterns in ways.items()
            for preference, pattern in enumerate(patterns)
        ]
        self.meaning = cache(self._meaning)

    def _meaning(self, name: str) -> Counter | None:
        matching = ((column, way) for column, way, pattern in self._ways if pattern.fullmatch(name))
        return next((Counter(column, name, _scale(name, column), way) for column, way in matching), None)

    def columns(self, present: Collection[str], amounts: Mapping[str, int]) -> dict[str, float]:
        """`amounts` lacks the counters that were reset, are saturated or could not be read."""
        return add_up({counter: amounts.get(name) for name in present if (counter := self.meaning(name))})


def _scale(name: str, column: str) -> float:
    if name in ("port_xmit_data", "port_rcv_data"):
        return 4  # words of four bytes, whatever the link's width
    return 1e-6 if column.endswith("_s") else 1


# In sysfs and over netlink: InfiniBand's own, mlx5, EFA, bnxt_re, ionic, irdma and rxe.
RDMA = Vocabulary(
    tx_bytes=("port_xmit_data", "tx_bytes|tx_rdma_ucast_bytes|ip[46]OutOctets"),
    rx_bytes=("port_rcv_data", "rx_bytes|rx_rdma_ucast_bytes|ip[46]InOctets"),
    tx_packets=("port_xmit_packets", "tx_pkts|tx_rdma_ucast_pkts|ip[46]OutPkts|sent_pkts"),
    rx_packets=("port_rcv_packets", "rx_pkts|rx_rdma_ucast_pkts|ip[46]InPkts|rcvd_pkts"),
    xmit_wait=("port_xmit_wait",),
    tx_discards=("port_xmit_discards", "tx_roce_discards"),
    rx_discards=("rx_drops|rx_roce_discards|ip[46]InDiscards",),
    rx_errors=("port_rcv_errors|symbol_error|rx_icrc_encapsulated",),
    link_downs=("link_downed",),
    cnp_sent=("np_cnp_sent|cnpSent|tx_cnp_pkts|tx_rdma_cnp_pkts",),
    cnp_received=("rp_cnp_handled|cnpHandled|rx_cnp_pkts|rx_rdma_cnp_pkts",),
    cnp_ignored=("rp_cnp_ignored|cnpIgnored",),
    retransmits=(
        "retrans_pkts|tx_rdma_retx_pkts|(?:tcp)?RetransSegs",
        "packet_seq_err|implied_nak_seq_err|local_ack_timeout_err|roce_adp_retrans"
        "|to_retransmits|seq_err_naks_rcvd|completer_retry_err|rcvd_seq_err",
    ),
)

# From ethtool: mlx5, ionic, bnxt_en and ice. Not the plain rx_bytes, which misses RDMA.
ETHTOOL = Vocabulary(
    tx_bytes=("tx_bytes_phy|octets_tx_total|tx_bytes.nic",),
    rx_bytes=("rx_bytes_phy|octets_rx_all|rx_bytes.nic",),
    tx_packets=("tx_packets_phy|frames_tx_all",),
    rx_packets=("rx_packets_phy|frames_rx_all",),
    pause_received_s=(
        r"rx_(?:prio\d|global)_pause_duration|rx_(?:pripause_\d|pause)_1us_count|pfc_pri\d_rx_duration_us",
    ),
    pause_sent_s=(r"tx_(?:prio\d|global)_pause_duration|tx_pripause_\d_1us_count",),
    pause_received_frames=(
        r"rx_(?:prio\d|global)_pause|frames_rx_(?:pri)?pause|rx_pfc_frames|rx_priority_\d_xoff.nic",
    ),
    pause_sent_frames=(
        r"tx_(?:prio\d|global)_pause|frames_tx_(?:pri)?pause|tx_pfc_frames|tx_priority_\d_xoff.nic",
    ),
    tx_discards=("tx_discards_phy|hw_tx_dropped",),
    rx_discards=("rx_discards_phy|frames_rx_dropped",),
    rx_errors=(
        "rx_crc_errors_phy|frames_rx_bad_fcs|rx_fcs_err_frames|rx_crc_errors.nic",
        "rx_symbol_err_phy",
    ),
    fec_corrected=("rx_corrected_bits_phy|rx_corrected_bits",),
    link_downs=("link_down_events_phy",),
)
