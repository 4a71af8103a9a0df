"""Why a switch or a host dropped a packet, by sFlow's number. The numbers are those of sflowtool 6.11."""


def _numbered(first: int, reasons: str, wording: str = "{}") -> dict[int, str]:
    return dict(enumerate((wording.format(reason.strip()) for reason in reasons.split(";")), first))


DROP_REASONS = {
    # ICMP's codes for a destination that cannot be reached.
    **_numbered(0, "network; host; protocol; port", "{} unreachable"),
    **_numbered(
        4, "fragmentation needed; source route failed; no route to the network; no route to the host"
    ),
    **_numbered(8, "source host isolated; network prohibited; host prohibited"),
    **_numbered(11, "network; host", "{} unreachable for this type of service"),
    **_numbered(13, "prohibited by a filter; host precedence violation; precedence cutoff"),
    # Switches.
    **_numbered(
        256, "unknown; TTL exceeded; ACL; no buffer space; RED; traffic shaping; larger than the MTU"
    ),
    **_numbered(263, "multicast source MAC; VLAN tag mismatch; ingress VLAN filter; spanning tree"),
    **_numbered(267, "no port to send to; port loopback filter; blackhole route; not IP"),
    **_numbered(271, "unicast IP with a multicast MAC; loopback destination IP; multicast source IP"),
    **_numbered(274, "loopback source IP; corrupt IP header; broadcast source IP"),
    **_numbered(277, "reserved; interface-local", "IPv6 multicast of {} scope"),
    **_numbered(279, "unresolved neighbour; multicast reverse path check; not routable; decapsulation error"),
    283: "multicast source MAC in the overlay",
    **_numbered(284, "layer 2; layer 3; layer 3 exception; buffer; tunnel; layer 4", "other {} drop"),
    **_numbered(290, "unspecified source IP; MLAG port isolation; blackhole neighbour"),
    **_numbered(293, "equal source and destination MAC; reserved destination MAC; class E source IP"),
    **_numbered(296, "multicast MAC mismatch; equal source and destination IP"),
    **_numbered(298, "destination IP in the local network; link-local destination IP"),
    **_numbered(300, "equal MACs in the overlay; egress VLAN filter; unicast reverse path check"),
    **_numbered(303, "split horizon; locked port; destination MAC filter; blackhole next hop"),
    **_numbered(307, "VXLAN; LLC or SNAP; VLAN; PPPoE; MPLS; ARP; outer IP; inner IP", "malformed {} header"),
    **_numbered(315, "GRE; UDP; TCP; IPsec; SCTP; DCCP; GTP; ESP; other", "malformed {} header"),
    # Linux.
    **_numbered(324, "too small; unhandled protocol; IPv6 is off; invalid protocol; no such IP protocol"),
    **_numbered(329, "bad checksum; failed copy from user space; device not ready; bad device header"),
    **_numbered(333, "duplicate fragment; failed segmentation; reverse path check; malformed ICMP header"),
    **_numbered(337, "missing; unexpected; wrong", "{} TCP MD5 signature"),
    **_numbered(340, "bad flags; zero window; old data; beyond the window; merged out of order", "TCP: {}"),
    **_numbered(345, "old timestamp; invalid sequence; reset; invalid SYN; closed; fast open", "TCP: {}"),
    **_numbered(351, "old ACK; too old ACK; ACK of unsent data; pruned out of order", "TCP: {}"),
    **_numbered(355, "dropped out of order; TTL below the minimum", "TCP: {}"),
    357: "bad IPv6 extension header",
    **_numbered(
        358, "fragment; hop limit; bad code; bad options; for another host", "neighbour discovery: {}"
    ),
    **_numbered(363, "tap filter; tap transmit filter; tc ingress; tc egress; XDP; CPU backlog"),
    **_numbered(369, "cgroup BPF egress; IPsec policy; socket filter"),
}
# host-sflow 2.1.25 sends these two with a digit missing.
DROP_REASONS |= {33: DROP_REASONS[332], 36: DROP_REASONS[366]}
