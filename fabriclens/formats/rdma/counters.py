"""Each driver's counters, as the columns of `port_samples`."""

import re
from collections.abc import Collection, Mapping
from functools import cache

from fabriclens.formats.counters import Counter, Totals, add_up

# These stop at their ceiling, where they mean "no longer counting". A wide one never reads just that.
_BITS = {
    4: "local_link_integrity_errors excessive_buffer_overrun_errors",
    8: "link_downed link_error_recovery port_xmit_constraint_errors port_rcv_constraint_errors",
    16: "symbol_error port_rcv_errors port_xmit_discards VL15_dropped "
    "port_rcv_remote_physical_errors port_rcv_switch_relay_errors",
    32: "port_xmit_wait port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets",
}
CEILINGS = {name: 2**bits - 1 for bits, names in _BITS.items() for name in names.split()}
NO_VALUE = 2**64 - 1  # what ionic gives for a counter that it cannot decode
FILE_TIME_S = 1  # files whose times are nearer than this were copied together
RESET_REMEDY = "`perfquery -R` resets them."


class Vocabulary:
    """For each column, the ways to count it, the best first. The names that a way matches are added up.

    `dialects` is for a name that one driver uses otherwise. By a counter that only that driver has, it gives
    the name that the others use for the same thing.
    """

    def __init__(self, dialects: Mapping[str, Mapping[str, str]], **ways: tuple[str, ...]) -> None:
        self._dialects = dialects
        self._of_dialects = {name for mark, renamed in dialects.items() for name in (mark, *renamed)}
        self._ways = [
            (column, preference, re.compile(pattern))
            for column, patterns in ways.items()
            for preference, pattern in enumerate(patterns)
        ]
        self._meanings = cache(self._matching)

    def _matching(self, name: str) -> list[Counter]:
        matching = ((column, way) for column, way, pattern in self._ways if pattern.fullmatch(name))
        return [Counter(column, name, _scale(name, column), way) for column, way in matching]

    def meaning(self, name: str) -> Counter | None:
        """The first, if it counts towards several columns."""
        return next(iter(self._meanings(name)), None)

    def is_wanted(self, name: str) -> bool:
        return name in self._of_dialects or bool(self._meanings(name))

    def totals(self, present: Collection[str], values: Mapping[str, int]) -> Totals:
        """`values` lacks the counters that were reset, are saturated or could not be read."""
        usual = next((renamed for mark, renamed in self._dialects.items() if mark in present), {})
        return {it: values.get(name) for name in present for it in self._meanings(usual.get(name, name))}

    def columns(self, present: Collection[str], amounts: Mapping[str, int]) -> dict[str, float]:
        return add_up(self.totals(present, amounts))


def _scale(name: str, column: str) -> float:
    if name in ("port_xmit_data", "port_rcv_data"):
        return 4  # words of four bytes, whatever the link's width
    return 1e-6 if column.endswith("_s") else 1


# In sysfs and over netlink: InfiniBand's own, mlx5, EFA, bnxt_re, ionic, irdma and rxe.
RDMA = Vocabulary(
    # EFA's rx_pkts counts a whole RDMA read as one, so a share of it would be many times too high.
    {"recv_wrs": {"rx_pkts": "rx_messages"}},
    # EFA's tx_bytes and rx_bytes already hold its send_, recv_ and rdma_ bytes.
    tx_bytes=("port_xmit_data", "tx_bytes|tx_rdma_ucast_bytes|ip[46]OutOctets"),
    rx_bytes=("port_rcv_data", "rx_bytes|rx_rdma_ucast_bytes|ip[46]InOctets"),
    tx_packets=("port_xmit_packets", "tx_pkts|tx_rdma_ucast_pkts|ip[46]OutPkts|sent_pkts"),
    rx_packets=("port_rcv_packets", "rx_pkts|rx_rdma_ucast_pkts|ip[46]InPkts|rcvd_pkts"),
    xmit_wait=("port_xmit_wait",),
    tx_discards=("port_xmit_discards", "tx_roce_discards"),
    rx_discards=("rx_drops|rx_roce_discards|ip[46]InDiscards",),
    rx_errors=("port_rcv_errors|symbol_error|rx_icrc_encapsulated|CRC errors",),
    link_downs=("link_downed",),
    cnp_sent=("np_cnp_sent|np_cnp_pkts|cnpSent|tx_cnp_pkts|tx_rdma_cnp_pkts",),
    cnp_received=("rp_cnp_handled|cnpHandled|rx_cnp_pkts|rx_rdma_cnp_pkts",),
    cnp_ignored=("rp_cnp_ignored|cnpIgnored",),
    retransmits=(
        "retrans_pkts|tx_rdma_retx_pkts|(?:tcp)?RetransSegs",
        "packet_seq_err|implied_nak_seq_err|local_ack_timeout_err|roce_adp_retrans|to_retransmits"
        "|seq_err_naks_rcvd|completer_retry_err|rcvd_seq_err|req_rx_pkt_seq_err|req_rx_impl_nak_seq_err",
    ),
    ack_timeouts=("local_ack_timeout_err|retrans_timeout_events|to_retransmits|tx_rdma_ack_timeout|RTO",),
    unresponsive_peers=(
        "unresponsive_remote_events|impaired_remote_conn_events|req_transport_retries_exceeded"
        "|max_retry_exceeded|req_tx_retry_excd_err|retry_exceeded_err",
    ),
)

# From ethtool: mlx5, ionic, bnxt_en, ice and i40e. All their times are in microseconds.
ETHTOOL = Vocabulary(
    # The plain rx_bytes misses RDMA, except on bnxt_en, where it is the port's.
    {"rx_total_frames": {"rx_bytes": "rx_bytes_phy", "tx_bytes": "tx_bytes_phy"}},
    tx_bytes=("tx_bytes_phy|octets_tx_total|tx_bytes.nic|port.tx_bytes",),
    rx_bytes=("rx_bytes_phy|octets_rx_all|rx_bytes.nic|port.rx_bytes",),
    tx_packets=(
        "tx_packets_phy|frames_tx_all|tx_total_frames|tx_(?:uni|multi|broad)cast.nic",
        "port.tx_(?:uni|multi|broad)cast",
    ),
    rx_packets=(
        "rx_packets_phy|frames_rx_all|rx_total_frames|rx_(?:uni|multi|broad)cast.nic",
        "port.rx_(?:uni|multi|broad)cast",
    ),
    pause_received_s=(
        r"rx_(?:prio\d|global)_pause_duration|rx_(?:pripause_\d|pause)_1us_count|pfc_pri\d_rx_duration_us",
    ),
    pause_sent_s=(r"tx_(?:prio\d|global)_pause_duration|tx_pripause_\d_1us_count|pfc_pri\d_tx_duration_us",),
    pause_received_frames=(
        r"rx_(?:prio\d|global)_pause|frames_rx_(?:pri)?pause|rx_(?:pfc|pause)_frames"
        r"|rx_priority_\d_xoff.nic|link_xoff_rx.nic|port.rx_priority_\d_xoff|port.link_xoff_rx",
        "rx_pause_ctrl_phy",
    ),
    pause_sent_frames=(
        r"tx_(?:prio\d|global)_pause|frames_tx_(?:pri)?pause|tx_(?:pfc|pause)_frames"
        r"|tx_priority_\d_xoff.nic|link_xoff_tx.nic|port.tx_priority_\d_xoff|port.link_xoff_tx",
        "tx_pause_ctrl_phy",
    ),
    tx_discards=("tx_discards_phy|hw_tx_dropped|tx_stat_discard",),
    rx_discards=(
        "rx_discards_phy|frames_rx_dropped|rx_stat_discard|rx_dropped.nic|port.rx_dropped",
        r"rx_prio\d_discards",
    ),
    rx_errors=(
        "rx_crc_errors_phy|frames_rx_bad_fcs|rx_fcs_err_frames|rx_crc_errors.nic|port.rx_crc_errors",
        "rx_symbol_err_phy",
    ),
    fec_corrected=("rx_corrected_bits_phy|rx_corrected_bits",),
    link_downs=("link_down_events_phy|link_down_events",),
)
