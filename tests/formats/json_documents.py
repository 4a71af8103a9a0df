"""A small document of each JSON format, named for its format. What the lab does not print is made up."""

import json

from tests.collectors.kubernetes.pods import indexed
from tests.formats.nccl_lines import inspector, ras_json
from tests.support import FIXTURES, T0

PORT = "interfaces/interface[name=p1]/state"
CHASSIS = {"id": {"type": "mac", "value": "02:00:00:00:00:01"}}
FAR_PORT = {"id": {"type": "ifname", "value": "swp1"}, "descr": "to n1"}
EOS_PORT = {"interfaceId": '"Ethernet1"', "interfaceIdType": "interfaceName", "interfaceDescription": "up"}
UPLINK = {"guid": "0x1", "port": "1", "switch": "leaf1", "uplink_guid": "0x2", "uplink_port": "3"}


def fixture(name, rows=None):
    """Of the list under the key `rows`, only the last two are kept."""
    document = json.loads((FIXTURES / name).read_text())
    return document | {rows: document[rows][-2:]} if rows else document


def as_json0(value):
    if isinstance(value, dict) and "value" not in value:
        return [{key: as_json0(inner) for key, inner in value.items()}]
    return [value if isinstance(value, dict) else {"value": value}]


def prometheus(result_type, **points):
    series = {
        "node_network_transmit_bytes_total": {"device": "eth0"},
        "node_network_speed_bytes": {"device": "eth0"},
        "node_pressure_cpu_waiting_seconds_total": {},
        "DCGM_FI_DEV_PCIE_LINK_WIDTH": {"gpu": "0"},
        "DCGM_FI_DEV_PCIE_LINK_GEN": {"gpu": "0"},
        "infiniband_switch_uplink_info": UPLINK,
    }
    rows = [
        {"metric": {"__name__": name, "instance": "n1:9100", **labels}, **points}
        for name, labels in series.items()
    ]
    return {"status": "success", "data": {"resultType": result_type, "result": rows}}


def gnmic(second):
    leaves = {"counters": {"out-octets": second}, "oper-status": "UP", "ifindex": 1, "last-clear": "0"}
    speed = {"path": "interfaces/interface[name=p1]/ethernet/state/port-speed", "value": "SPEED_100GB"}
    about = {"source": "leaf1:6030", "timestamp": (T0 + second) * 10**9, "prefix": "openconfig:/"}
    return about | {"updates": [{"Path": PORT, "values": {"state": leaves}}, speed], "deletes": ["lldp"]}


def protojson():
    prefix = {"elem": [{"name": "interfaces"}, {"name": "interface", "key": {"name": "p1"}}]}
    path = {"elem": [{"name": "state"}, {"name": "counters"}, {"name": "in-octets"}]}
    values = ({"uintVal": "5"}, {"jsonVal": "Ng=="}, {"decimalVal": {"digits": "70", "precision": 1}})
    updates = [{"path": path, "val": value} for value in values]
    return {"timestamp": str(T0 * 10**9), "prefix": prefix, "update": updates, "delete": [path]}


def span(name, category, start, duration):
    return {"ph": "X", "name": name, "cat": category, "ts": start, "dur": duration}


POD = indexed(0, start=10, before=(0, 5, 1), command=["torchrun", "--nproc-per-node=2"])
DOCUMENTS = {
    "slurm-json queue": fixture("slurm/squeue.json"),
    "slurm-json accounting": fixture("slurm/sacct.json", "jobs"),
    "slurm-json nodes": fixture("slurm/sinfo.json", "nodes") | {"errors": [{"error": "n9 is unknown"}]},
    "rdma-tool": [
        row for name in ("link", "res-cm_id", "statistic") for row in fixture(f"rdma/rdma-{name}.json")
    ],
    "flight-recorder": fixture("hang/fr-rank0.json", "entries"),
    "nccl-ras": ras_json([5, 4], missing=[2]),
    "nccl-inspector": json.loads(inspector(0, 7, 500, T0)),
    "lldp json": {
        "lldp": {"interface": {"eth0": {"chassis": {"leaf1": CHASSIS}, "port": FAR_PORT}}},
        "lldp_loc_chassis": {"local-chassis": {"chassis": {"n1": CHASSIS}}},
    },
    "lldp json0": {
        "lldp": as_json0(
            {"interface": {"name": "eth0", "chassis": CHASSIS | {"name": "leaf1"}, "port": FAR_PORT}}
        )
    },
    "lldp eos": {"lldpNeighbors": [{"port": "Et1", "neighborDevice": "n1", "neighborPort": "eth0"}]},
    "lldp eos detail": {
        "lldpNeighbors": {
            "Et1": {
                "lldpNeighborInfo": [
                    {"systemName": "s1", "chassisId": "1", "neighborInterfaceInfo": EOS_PORT}
                ]
            }
        }
    },
    "netbox": {
        "next": None,
        "results": [
            {"id": 1, "device": {"name": "n1"}, "name": "eth0", "speed": 400_000_000, "enabled": True}
            | {"connected_endpoints": [{"device": {"name": "leaf1"}, "name": "swp1"}]}
            | {"connected_endpoints_type": "dcim.interface", "connected_endpoints_reachable": True}
        ],
    },
    "ufm-telemetry": {
        "values": [
            {
                "timestamp": (T0 + n) * 10**6,
                "node_guid": "0x1",
                "port_guid": "0x1",
                "port_num": 1,
                "PortRcvData": n,
            }
            for n in (1, 2)
        ]
    },
    "prometheus range": prometheus("matrix", values=[[T0, "4"], [T0 + 15, "5"]]),
    "prometheus instant": prometheus("vector", value=[T0, "4"]),
    "amd-smi": {
        "gpu_data": [
            {
                "gpu": 0,
                "usage": {"gfx_activity": {"value": 99, "unit": "%"}},
                "ecc": {"total_uncorrectable_count": 1},
            }
        ]
    },
    "gnmi gnmic": [gnmic(1), gnmic(2)],
    "gnmi subscribe": {"update": protojson()},
    "gnmi get": {"notification": [protojson()]},
    "sonic-db": {
        "COUNTERS_PORT_NAME_MAP": {"value": {"Ethernet0": "oid:0x1"}},
        "COUNTERS_QUEUE_NAME_MAP": {"Ethernet0:3": "oid:0x2"},
        "COUNTERS:oid:0x1": {"value": {"SAI_PORT_STAT_IF_IN_OCTETS": "9"}},
        "COUNTERS:oid:0x2": {"SAI_QUEUE_STAT_SHARED_WATERMARK_BYTES": "61"},
    },
    "pytorch-profiler": {
        "baseTimeNanoseconds": T0 * 10**9,
        "distributedInfo": {"rank": 1, "world_size": 2},
        "host_name": "n1",
        "traceEvents": [
            span("ProfilerStep#1", "user_annotation", 0, 900),
            span("gemm", "kernel", 0, 500),
            span("ncclDevKernel_AllReduce", "kernel", 400, 500),
        ],
    },
    "metrics-table trainer state": {
        "log_history": [
            {"step": 5, "loss": 2.0},
            {"step": 5, "eval_runtime": 3.0},
            {"step": 9, "train_runtime": 60.0},
        ]
    },
    "metrics-table rows": [{"step": n, "loss": 0.5, "elapsed_time": 2.1 * n} for n in range(1, 9)],
}
