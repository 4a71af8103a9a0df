import json

import pytest

from fabriclens.formats.gpu.readings import GpuWatch
from fabriclens.formats.parsed import Origin
from fabriclens.formats.prometheus.metrics import read_series, wanted_names
from fabriclens.formats.prometheus.series import Series
from tests.formats.reading import Read, cable, text, written
from tests.support import T0

SWITCH = 'guid="0x7cfe9003009ce5b0",port="1"'


def scraped(tmp_path, lines, **hints):
    """Twice, ten seconds apart. N is 1, and then 3."""
    files = [
        written(tmp_path, "\n".join(lines).replace(" N", f" {n}"), f"n1.{n}", 10 * (n == 1)) for n in (1, 3)
    ]
    return Read(*files, **hints)


def test_node_exporter(tmp_path):
    read = scraped(
        tmp_path,
        [
            'node_uname_info{nodename="gpu1.example.org"} 1',
            'node_network_transmit_bytes_total{device="eth0"} Ne+03',
            'node_network_transmit_drop_total{device="eth0"} N',
            'node_qdisc_drops_total{device="eth0",kind="tbf"} N',
            'node_network_speed_bytes{device="eth0"} 5e+10',
            'node_network_speed_bytes{device="eth1"} -125000',
            'node_network_carrier{device="eth1"} 0',
            'node_network_address_info{address="10.0.0.1",device="eth0",netmask="24",scope="global"} 1',
            "node_pressure_cpu_waiting_seconds_total N.5",
            'node_network_receive_bytes_total{device="eth0',
        ],
    )
    assert read.column("port_samples", "device", "port", "tx_bytes", "tx_discards", "gbps") == [
        ("gpu1", "eth0", 2000, 4, 400),
        ("gpu1", "eth1", None, None, 0),
    ]
    assert read.one("host_samples", "host", "cpu_pressure", "io_pressure") == ("gpu1", 0.2, None)
    assert (set(read.column("addresses", "ip")), read.skipped) == ({"10.0.0.1"}, 2)


def test_on_an_rdma_host_a_fast_interfaces_own_counters_are_not_its_traffic(tmp_path):
    lines = [
        'node_infiniband_port_data_transmitted_bytes_total{device="mlx5_0",port="1"} N00',
        'node_infiniband_port_transmit_wait_total{device="mlx5_0",port="1"} 4.294967295e+09',
        'node_ethtool_transmitted_bytes_phy{device="eth2"} N0',
    ]
    for port, speed in (("eth0", "1.25e8"), ("eth1", "5e10"), ("eth2", "5e10")):
        values = {"transmit_bytes_total": "N", "speed_bytes": speed, "carrier": 1}
        lines += [f'node_network_{name}{{device="{port}"}} {value}' for name, value in values.items()]
    assert scraped(tmp_path, lines).column("port_samples", "port", "tx_bytes", "xmit_wait") == [
        ("eth0", 2, None),
        ("eth1", None, None),
        ("eth2", 20, None),
        ("mlx5_0", 200, None),
    ]


@pytest.mark.parametrize(
    ("lines", "exporter", "sample"),
    [
        (
            [
                "gnmic_s_qos_interfaces_interface_output_queues_queue_state_ecn_marked_pkts"
                f'{{source="leaf1.example.org:6030",interface_interface_id="Ethernet1",queue_name="{q}"}} N'
                for q in "34"
            ],
            "gnmic",
            {"device": "leaf1", "port": "Ethernet1", "ecn_marked": 4},
        ),
        (
            ['srl_nokia_interface_statistics_out_octets{source="leaf1",interface_name="ethernet-1/1"} N'],
            "gnmic",
            {"device": "leaf1", "port": "ethernet-1/1", "tx_bytes": 2},
        ),
        (
            [f"infiniband_switch_port_transmit_data_bytes_total{{{SWITCH}}} N"],
            "infiniband_exporter",
            {"device": "0x7cfe9003009ce5b0", "port": "1", "tx_bytes": 2},
        ),
        (
            ['PortXmitDataExtended{node_guid="2c90300f172a0",port_guid="2c90300f172a2",port_num="2"} N'],
            "ufm-telemetry",
            {"device": "0x0002c90300f172a0", "port": "2", "tx_bytes": 8},
        ),
        (
            [
                f'{name}{{Node_GUID="0xa0", Port_Number="7", port_guid="0xa7"}}  N'
                for name in ("PortRcvDataExtended", "Link_Down", "Link_Down_IB", "Symbol_Errors")
            ],
            "ufm-telemetry",
            {"device": "0x00000000000000a0", "port": "7", "rx_bytes": 8, "link_downs": 2, "rx_errors": 2},
        ),
        (
            [
                f'node_infiniband_{name}_total{{device="mlx5_0",port="1"}} N'
                for name in (
                    *("np_cnp_packets_sent", "rp_cnp_packets_handled", "rp_cnp_ignored_packets_received"),
                    *("packet_sequence_errors", "implied_nak_seq_errors", "local_ack_timeout_errors"),
                    *("roce_adp_retransmits", "rx_icrc_encapsulated_errors"),
                )
            ],
            "node_exporter",
            {"cnp_sent": 2, "cnp_received": 2, "cnp_ignored": 2, "retransmits": 8, "rx_errors": 2},
        ),
    ],
)
def test_the_fabrics_exporters(tmp_path, lines, exporter, sample):
    read = scraped(tmp_path, lines)
    assert (read.details["exporters"], read.one("port_samples", *sample)) == (
        [exporter],
        tuple(sample.values()),
    )


def test_ufms_own_stamps_count_in_a_scrape_and_in_the_secondary_stream(tmp_path):
    lines = [f'Link_Down{{Node_GUID="0xa0", Port_Number="7"}}  {n} {(T0 + 300 * n) * 1000}' for n in (1, 2)]
    rows = [
        {"timestamp": (T0 + 300 * n) * 10**6, "Node_GUID": "0xa0", "Port_Number": 7, "Link_Down": n}
        for n in (1, 2)
    ]
    for content in ("\n".join(lines), json.dumps({"values": rows})):
        read = text(tmp_path, content)
        assert (read.one("port_samples", "ts", "port", "link_downs"), read.skipped) == ((T0 + 600, "7", 1), 0)


def test_infiniband_exporter_gives_the_cables(tmp_path):
    far = (
        'switch="leaf1",uplink="n1 mlx5_0",uplink_guid="0x506b4b0300cc02a6",uplink_port="1",uplink_type="CA"'
    )
    read = text(tmp_path, f"infiniband_switch_uplink_info{{{SWITCH},{far}}} 1\n")
    assert read.cables() == {cable("leaf1 1", "n1 mlx5_0")}
    assert read.one("devices", "guid", device="leaf1") == "0x7cfe9003009ce5b0"


def test_a_reply_of_the_api(tmp_path):
    def series(name, *values, **labels):
        return {
            "metric": {"__name__": name, **labels},
            "values": [[T0 + 15 * n, v] for n, v in enumerate(values)],
        }

    result = [
        series("node_uname_info", "1", instance="10.0.0.7:9100", nodename="n7"),
        series(
            "node_network_receive_bytes_total",
            "5",
            "9",
            "NaN",
            "2",
            "3",
            instance="10.0.0.7:9100",
            device="eth0",
        ),
        series("DCGM_FI_DEV_SM_CLOCK", "1980", "900", instance="10.0.0.7:9400", gpu="0", UUID="GPU-a"),
    ]
    read = text(
        tmp_path, json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})
    )
    assert read.column("port_samples", "device", "ts", "rx_bytes") == [("n7", T0 + 15, 4), ("n7", T0 + 60, 1)]
    assert read.column("gpu_samples", "host", "gpu", "sm_clock_mhz") == [
        ("n7", "GPU-a", 1980),
        ("n7", "GPU-a", 900),
    ]


def test_a_gpus_faults_show_from_one_query_to_the_next():
    watch, codes = GpuWatch(), []
    for ts, xid, errors in ((0, 13, 0), (15, 13, 0), (30, 48, 1), (30, 48, 1)):
        values = {"XID_ERRORS": xid, "ECC_DBE_VOL_TOTAL": errors}
        labels = {"UUID": "GPU-a", "Hostname": "n1"}
        series = [Series(f"DCGM_FI_DEV_{name}", labels, [(ts, value)]) for name, value in values.items()]
        assert all(wanted_names().fullmatch(one.name) for one in series)
        codes.append([row["code"] for row in read_series(series, Origin(ts), watch).records["events"]])
    assert codes == [[], [], ["48", "ecc"], []]
