"""`check` on nodes of eight GPUs with NVLink."""

import pytest

from fabriclens.model.questions.queries import NodesQuery

NOW = 1_796_000_000
SOUND = {"utilization": 0.99, "sm_clock_mhz": 1980, "clock_reasons": 4, "nvlinks_up": 18}


def check(backend, sample=lambda node, gpu, ago_s: {}, events=(), nodes=10, **query):
    """By node, what is wrong with its GPUs."""
    places = [
        (node, gpu, {"host": f"n{node}", "gpu": f"0000:1{gpu}:00"})
        for node in range(nodes)
        for gpu in range(8)
    ]
    records = {
        "gpus": [own | {"pci": own["gpu"], "model": "H100", "start": NOW - 3000} for *_, own in places],
        "gpu_samples": [
            own | SOUND | sample(node, gpu, ago_s) | {"ts": NOW - ago_s}
            for node, gpu, own in places
            for ago_s in range(0, 400, 10)
        ],
        "events": [{"ts": NOW - 20, "component": "0000:13:00"} | event for event in events],
    }
    assert not backend.ingest(records).rejected
    return {node.node: node for node in backend.nodes(NodesQuery(at=NOW, **query)).nodes}


def found(nodes):
    return {
        name: [(problem.kind, "hard" if problem.hard else problem.severity) for problem in node.problems]
        for name, node in nodes.items()
        if node.problems
    }


@pytest.mark.both_engines
def test_nvlinks_that_are_down_and_a_gpu_that_answers_nothing(backend):
    def sample(node, gpu, ago_s):
        if (node, gpu) == (4, 3):
            return dict.fromkeys(SOUND)
        is_down = {1: gpu == 3, 2: True, 3: ago_s < 60}.get(node)
        return {"nvlinks_up": 0} if is_down else {}

    nodes = check(backend, sample)
    assert found(nodes) == {
        "n1": [("gpu_nvlink", "hard")],
        "n2": [("gpu_nvlink", "critical")],
        "n4": [("gpu_missing", "critical")],
    }
    assert nodes["n1"].problems[0].text == "GPU 0000:13:00 has 0 of 18 NVLink or xGMI links up"
    assert ["gpu_nvlink/NVLink" in nodes[name].passed for name in ("n0", "n1", "n2")] == [True, False, False]
    assert "gpu_fault" not in nodes["n4"].passed


def test_a_lone_node_is_compared_with_its_own_gpus(backend):
    nodes = check(backend, lambda node, gpu, ago_s: {"nvlinks_up": 16} if gpu == 3 else {}, nodes=1)
    assert found(nodes) == {"n0": [("gpu_nvlink", "hard")]}


def test_nodes_that_all_have_cards_without_a_bridge_are_sound(backend):
    assert found(check(backend, lambda node, gpu, ago_s: {"nvlinks_up": 12 * (gpu < 6)})) == {}


def test_the_power_brake_on_all_gpus_or_on_an_idle_one(backend):
    braked = {"clock_reasons": 0x88, "sm_clock_mhz": 345}
    samples = {1: braked, 2: braked | {"utilization": 0}, 3: {"utilization": 0, "clock_reasons": 0x9}}
    nodes = check(backend, lambda node, gpu, ago_s: samples.get(node, {}))
    assert found(nodes) == {name: [("gpu_throttle", "critical")] * 8 for name in ("n1", "n2")}


@pytest.mark.both_engines
def test_each_fault_is_judged_by_the_table(backend):
    action = "GPU recovery action changed from {} to {}"
    reboot, none = "0x2 (Node Reboot Required)", "0x0 (None)"
    cases = [
        ("xid", "154", action.format(none, reboot), ("gpu_fault", "hard")),
        ("xid", "154", action.format(reboot, none), None),
        ("xid", "154", "", ("gpu_fault", "warning")),
        ("xid", "149", "NETIR Fatal XC0 i0 Link 08", ("gpu_fault", "hard")),
        ("xid", "149", "", ("gpu_fault", "warning")),
        ("xid", "45", "", None),
        ("gpu_fault", "remap_failed", "", ("gpu_fault", "hard")),
        ("gpu_fault", "remap_pending", "", ("gpu_fault", "warning")),
        ("gpu_fault", "fabric_down", "", ("gpu_fabric", "hard")),
        ("host_error", "nvswitch_fatal", "SXid (PCI:0000:13:00.0): 20034, Fatal", ("gpu_fault", "hard")),
        ("host_error", "nvswitch_non_fatal", "", None),
        ("host_error", "amdgpu_uncorrectable", "", ("gpu_fault", "hard")),
    ]
    events = [
        {"device": f"n{node}", "kind": kind, "code": code, "text": text}
        for node, (kind, code, text, _) in enumerate(cases)
    ]
    # A later line with the same code hides no fatal one.
    events.append(events[3] | {"ts": NOW - 10, "text": "NETIR Nonfatal XC0 i0 Link 08"})
    nodes = check(backend, events=events, nodes=len(cases))
    assert {name: own[0] for name, own in found(nodes).items()} == {
        f"n{node}": case[3] for node, case in enumerate(cases) if case[3]
    }
    assert nodes["n9"].problems[0].text == (
        "a fatal NVSwitch error (SXid (PCI:0000:13:00.0): 20034, Fatal), 20 s ago"
    )


def test_a_state_counts_while_it_is_told_even_in_a_short_window(backend):
    state = {"kind": "gpu_fault", "code": "remap_failed"}
    events = [state | {"device": "n0", "ts": NOW - 50}, state | {"device": "n1", "ts": NOW - 3000}]
    assert found(check(backend, events=events, window_s=20)) == {"n0": [("gpu_fault", "hard")]}
