"""Each check fires on its fault, and neither on its look-alike nor on missing data."""

import math
from dataclasses import replace

import pytest

from fabriclens.model.errors import BadInputError, NotFoundError
from fabriclens.model.questions.queries import NodesQuery
from fabriclens.simulator.records import emit
from fabriclens.simulator.scene import Polling
from tests.correlator.scenes import NEIGHBOUR, VICTIM, collision, crossing, edited, hurt, scene
from tests.support import T0, store

BASE = scene()
NOW = T0 + 790
ONWARDS = ((100, math.inf),)
[NIC] = BASE.fabric.members[0, 0]
LEAF = BASE.fabric.peer(NIC)
BOTH_ENDS = (NIC, LEAF)


def checked(backend, recorded=None, edit=None, at=NOW, **query):
    if recorded:
        backend.store_all(edited(emit(recorded), edit) if edit else emit(recorded))
    return backend.nodes(NodesQuery(at=at, **query))


def problems(answer):
    return [(n.node, p.check, p.severity, p.hard) for n in answer.nodes for p in n.problems]


def late(row, after_s=400):
    return row["ts"] > (T0 + after_s) * 1e6


def without(kind_left_out, **matching):
    def edit(kind, row):
        hit = kind == kind_left_out and late(row) and matching.items() <= row.items()
        return None if hit else row

    return edit


@pytest.mark.slow
@pytest.mark.parametrize(
    "recorded",
    [
        BASE,
        collision(BASE, ONWARDS),
        hurt(BASE, ONWARDS, loss={crossing(BASE)[1]: 0.03}),
        hurt(BASE, ONWARDS, overflow={NIC: 0.03}),
        scene(polling=Polling(switch_interval_s=30, skew_s=8, lost_share=0.1), technology="infiniband"),
        scene(management=True, bonded=True),
    ],
    ids=["calm", "congested", "lossy uplink", "full buffer", "ragged polls", "bonds"],
)
def test_sound_nodes_are_ok(backend, recorded):
    answer = checked(backend, recorded)
    assert (answer.status, len(answer.nodes), answer.drainable) == ("ok", 12, [])


@pytest.mark.slow
@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("effects", "check", "text"),
    [
        (
            {"loss": {NIC: 0.02}},
            "link_loss/mlx5_0/out",
            "2% of the packets that mlx5_0 sends to leaf01 swp1 never",
        ),
        (
            {"loss": {LEAF: 0.02}},
            "link_loss/mlx5_0/in",
            "2% of the packets that mlx5_0 gets from leaf01 swp1 never",
        ),
        ({"damage": {LEAF: 1e-3}}, "link_errors/mlx5_0/in", "0.1% of the packets that mlx5_0 gets"),
        ({"damage": {NIC: 1e-3}}, "link_errors/mlx5_0/out", "0.1% of the packets that mlx5_0 sends"),
        (
            {"speed": dict.fromkeys(BOTH_ENDS, 0.5)},
            "link_slow/mlx5_0",
            "mlx5_0 (to leaf01 swp1) runs at 200 Gb/s of 400",
        ),
        ({"speed": dict.fromkeys(BOTH_ENDS, 0)}, "link_down/mlx5_0", "mlx5_0 (to leaf01 swp1) is down"),
        ({"pcie": {(0, 0): 0.5}}, "nic_pcie/mlx5_0", "the PCIe link of mlx5_0 carries 252 Gb/s"),
    ],
)
def test_a_faulty_link_is_a_hard_problem_of_its_node_alone(backend, effects, check, text):
    answer = checked(backend, hurt(BASE, ONWARDS, **effects))
    assert problems(answer) == [("gpu001", check, "critical", True)]
    assert answer.nodes[0].reason.startswith(text)
    assert (answer.drainable, check in answer.nodes[0].passed) == (["gpu001"], False)
    assert check in answer.nodes[1].passed


@pytest.mark.slow
@pytest.mark.parametrize(("falls", "severity"), [(1, "warning"), (3, "critical")])
def test_a_link_that_falls_often_is_flapping(backend, falls, severity):
    spans = tuple((300 + 100 * n, 305 + 100 * n) for n in range(falls))
    answer = checked(backend, hurt(BASE, spans, speed=dict.fromkeys(BOTH_ENDS, 0)))
    assert problems(answer) == [("gpu001", "link_flapping/mlx5_0", severity, falls == 3)]


def test_a_bond_that_goes_on_is_only_a_warning(backend):
    bonded = scene(bonded=True)
    member = bonded.fabric.members[0, 0][0]
    answer = checked(backend, hurt(bonded, ONWARDS, speed={member: 0, member ^ 1: 0}))
    assert problems(answer) == [("gpu001", "link_down/eth0", "warning", False)]


def test_a_node_that_is_switched_off_is_not_drainable(backend):
    off = hurt(BASE, ((400, math.inf),), speed=dict.fromkeys(BOTH_ENDS, 0))
    answer = checked(backend, off, without("port_samples", device="gpu001"))
    assert (answer.drainable, answer.nodes[0].status) == ([], "critical")
    assert "is down; its NICs have sent no samples for 6 min" in answer.nodes[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("gbps", [0, 200])
def test_what_all_nodes_share_is_a_fault_of_the_plan(backend, gbps):
    def edit(kind, row):
        return row | {"gbps": gbps} if kind == "port_samples" and row["port"] == "mlx5_1" else row

    answer = checked(backend, BASE, edit)
    assert (answer.status, answer.drainable, len(problems(answer))) == ("warning", [], 12)


def test_ends_that_count_differently_lose_nothing(backend):
    def edit(kind, row):
        if kind == "port_samples" and row["device"].startswith("leaf"):
            return row | {name: round(row[name] * 0.98) for name in ("rx_packets", "rx_bytes")}
        return row | {"retransmits": 10**6} if kind == "port_samples" else row

    assert problems(checked(backend, BASE, edit)) == []


@pytest.mark.slow
@pytest.mark.parametrize(("retransmits", "found"), [(0, []), (None, [("warning", False)])])
def test_a_loss_is_hard_only_if_it_is_sent_again(backend, retransmits, found):
    def edit(kind, row):
        return row | {"retransmits": retransmits} if kind == "port_samples" else row

    answer = checked(backend, hurt(BASE, ONWARDS, loss={NIC: 0.02}), edit)
    assert [problem[2:] for problem in problems(answer)] == found


@pytest.mark.slow
@pytest.mark.parametrize(("job_end", "passes"), [(math.inf, True), (200, False)])
def test_only_traffic_shows_that_a_loss_has_ended(backend, job_end, passes):
    base = scene(jobs=(replace(VICTIM, end=job_end), NEIGHBOUR))
    [node] = checked(backend, hurt(base, ((0, 200),), loss={NIC: 0.02}), nodes="gpu001", window_s=500).nodes
    assert (node.status, "link_loss/mlx5_0/out" in node.passed) == ("ok", passes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "status", "reason"),
    [
        (without("port_samples", device="gpu003"), "unknown", "its NICs have sent no samples for 6 min"),
        (without("gpu_samples", host="gpu003"), "unknown", "its GPUs have sent no recent samples"),
        (without("gpu_samples", host="gpu003", gpu="1"), "critical", "1 of its 2 GPUs answer; 1 no longer"),
        (
            without("port_samples", device="gpu003", port="mlx5_1"),
            "critical",
            "mlx5_1 (to leaf01 swp6) has vanished",
        ),
    ],
)
def test_what_is_missing_is_never_ok_and_never_hard(backend, edit, status, reason):
    answer = checked(backend, BASE, edit)
    assert [(node.node, node.status) for node in answer.nodes if node.status != "ok"] == [("gpu003", status)]
    assert answer.nodes[2].reason.startswith(reason)
    assert answer.drainable == []


def test_old_data_and_a_failed_collector_are_unknown(backend):
    state = {"ts": NOW - 30, "collector": "xids", "text": "why"}
    store(
        backend,
        source_states=[
            state | {"device": "gpu001", "state": "failed"},
            state | {"device": "gpu002", "state": "limited"},
        ],
    )
    first, second, *_ = checked(backend, BASE).nodes
    assert (first.status, second.status) == ("unknown", "ok")
    assert second.reason == "no fault on 2 links and 2 GPUs (not seen: Xids)"
    assert {node.status for node in checked(backend, at=NOW + 3000).nodes} == {"unknown"}


@pytest.mark.both_engines
def test_gpu_faults(backend):
    def xid(host, code, ago_s, text=""):
        return {
            "ts": NOW - ago_s,
            "device": host,
            "kind": "xid",
            "component": "1",
            "code": code,
            "text": text,
        }

    events = [
        xid("gpu001", "79", 60),
        xid("gpu002", "79", 7200),
        xid("gpu003", "13", 60),
        xid("gpu004", "94", 60),
    ]
    events += [xid("gpu005", "145", 60, "RLW_RXPIPE Nonfatal XC0"), xid("gpu006", "79", 90_000)]
    store(
        backend, events=events, gpu_samples=[{"ts": NOW - 99, "host": "gpu008", "gpu": "0", "ecc_errors": 2}]
    )
    answer = checked(backend, BASE)
    assert problems(answer) == [
        ("gpu001", "gpu_fault/1", "critical", True),
        *((host, "gpu_fault/1", "warning", False) for host in ("gpu002", "gpu004", "gpu005")),
        ("gpu008", "gpu_fault/0", "critical", True),
    ]
    assert answer.nodes[0].reason == "GPU 1: Xid 79 (the GPU fell off the bus), 1 min ago"
    assert ["gpu_fault" in node.passed for node in answer.nodes[:2]] == [False, True]


def test_a_throttled_gpu_and_a_narrow_bus_count_only_under_load(backend):
    def edit(kind, row):
        narrow = kind == "gpu_samples" and (
            row["utilization"] < 0.3 or (row["host"], row["gpu"]) == ("gpu002", "0")
        )
        return row | {"pcie_gbps": 32 if narrow else 504} if kind == "gpu_samples" else row

    answer = checked(backend, hurt(BASE, ONWARDS, clock={(0, 1): 0.6, (4, 0): 0.99, (11, 0): 0.6}), edit)
    assert problems(answer) == [
        ("gpu001", "gpu_throttle/1", "critical", False),
        ("gpu002", "gpu_pcie/0", "critical", False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("left_out", "found"), [(("7",), True), (("4", "5", "6", "7"), False)])
def test_a_gpu_fewer_than_like_nodes_is_told_from_another_build(backend, left_out, found):
    def edit(kind, row):
        return None if kind == "gpu_samples" and row["host"] == "gpu012" and row["gpu"] in left_out else row

    answer = checked(backend, scene(gpus=8), edit)
    assert problems(answer) == [("gpu012", "gpu_missing", "warning", False)] * found


@pytest.mark.slow
@pytest.mark.parametrize(("successor", "found"), [(None, True), ("new", False)])
def test_a_gpu_that_left_at_a_reboot_is_missing_unless_replaced(backend, successor, found):
    gpus = [{"host": "gpu012", "gpu": name, "start": T0 - 9000} for name in ("0", "old")]
    gpus[1]["end"] = T0 - 5000
    store(backend, gpus=gpus + [{"host": "gpu012", "gpu": successor, "start": T0 - 4000}] * bool(successor))

    def edit(kind, row):
        changed = kind == "gpu_samples" and (row["host"], row["gpu"]) == ("gpu012", "1")
        return successor and row | {"gpu": successor} if changed else row

    assert (
        problems(checked(backend, BASE, edit)) == [("gpu012", "gpu_missing/old", "critical", False)] * found
    )


@pytest.mark.both_engines
def test_nodes_are_asked_for_by_any_of_their_names(backend):
    with pytest.raises(NotFoundError, match="no samples are stored"):
        checked(backend)
    pod = {"container": "c1", "host": "gpu001", "namespace": "slurm", "pod": "w-0", "name": "slurmd"}
    store(backend, containers=[pod | {"start": T0, "slurm_node": "worker-0"}])
    answer = checked(
        backend, hurt(BASE, ONWARDS, loss={NIC: 0.02}), nodes="worker-0,GPU002,gpu[001,003],other"
    )
    assert [(node.node, node.status) for node in answer.nodes] == [
        ("gpu001", "critical"),
        ("gpu002", "ok"),
        ("gpu003", "ok"),
        ("other", "unknown"),
    ]
    assert answer.drainable == ["worker-0"]
    with pytest.raises(BadInputError, match="is not a host list"):
        checked(backend, nodes="gpu[3-")
