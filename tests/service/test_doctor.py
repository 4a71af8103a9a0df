from fabriclens.model.questions.queries import ClusterQuery
from tests.support import T0, store


def checks(backend):
    return {
        (check.source, check.state): (check.devices, check.text)
        for check in backend.doctor(ClusterQuery()).checks
    }


def test_an_empty_store_is_not_in_order(backend):
    assert list(checks(backend)) == [("samples", "absent")]


def test_what_works_is_stale_or_is_missing_and_whose_clock_is_off(backend):
    def health(device, age_s, **more):
        return {"ts": T0 - age_s, "device": device, "collector": "xids", "state": "works"} | more

    store(
        backend,
        devices=[{"device": f"n{n}", "role": "host"} for n in (1, 2, 3)],
        links=[{"device": "n1", "port": "eth0", "peer_device": "leaf", "peer_port": "swp1"}],
        port_samples=[
            {"ts": T0 - age_s, "interval_s": 5, "device": host, "port": "eth0"}
            for host, age_s in (("n1", 0), ("n2", 900))
        ],
        source_states=[
            health("n1", 70),
            health("n1", 10, state="limited", text="Give it CAP_SYSLOG.", clock_behind_s=40),
            health("n2", 900, clock_ahead_s=0.1),
        ],
    )
    found = checks(backend)
    assert [found["host counters", state][0] for state in ("works", "stale", "absent")] == [
        ["n1"],
        ["n2"],
        ["n3"],
    ]
    assert (found["switch counters", "absent"][0], found["cabling", "absent"][0]) == (["leaf"], ["n2", "n3"])
    assert (found["collector xids", "limited"], found["collector xids", "stale"][0]) == (
        (["n1"], "Give it CAP_SYSLOG."),
        ["n2"],
    )
    assert found["clocks", "failed"][0] == ["n1"]
    assert found["clocks", "failed"][1].startswith("40 s behind the server's.")
    assert {("samples", "stale"), ("jobs", "absent"), ("clocks", "works")} <= found.keys()
