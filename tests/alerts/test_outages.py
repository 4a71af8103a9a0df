"""Dead switches, rebooted hosts, cables and silence, in a cluster without jobs."""

import math

import pytest

from fabriclens.model.answers.alerts import AlertsQuery, SilenceRequest
from fabriclens.model.errors import NotFoundError
from fabriclens.model.questions.queries import ClusterQuery
from fabriclens.model.records import KINDS
from fabriclens.recordings.batches import check_rows
from tests.alerts.helpers import Watching, events, hook
from tests.support import T0, operators_client, store

HOSTS = [f"h{number}" for number in range(12)]
CABLES = [
    *(
        ((host, f"eth{nic}"), (f"leaf{n // 6 * 2 + nic}", f"swp{n % 6}"))
        for n, host in enumerate(HOSTS)
        for nic in (0, 1)
    ),
    *(
        ((f"leaf{leaf}", f"up{spine}"), (f"spine{spine}", f"swp{leaf}"))
        for leaf in range(4)
        for spine in (0, 1)
    ),
]
FOR_EVER = (100, math.inf)


def watch(backend, dead=None, silent=None, pulled=None):
    """Each argument maps devices, or one end of a cable, to (start, end)."""

    def during(spans, key, time):
        return key in (spans or {}) and spans[key][0] <= time < spans[key][1]

    samples = []
    for time in range(0, 1500, 10):
        for cable in CABLES:
            down = any(during(dead, end[0], time) or during(pulled, end, time) for end in cable)
            fell = down and not any(
                during(dead, end[0], time - 10) or during(pulled, end, time - 10) for end in cable
            )
            samples += [
                {
                    "ts": T0 + time,
                    "interval_s": 10,
                    "device": device,
                    "port": port,
                }
                | {
                    "gbps": 0 if down else 400,
                    "link_downs": int(fell),
                    "rx_power_mw": 0 if down else 1,
                    "tx_power_mw": 0.5,
                }
                for device, port in cable
                if not during(dead, device, time) and not during(silent, device, time)
            ]
    records = {
        "devices": [{"device": host, "role": "host"} for host in HOSTS],
        "links": [{"device": a[0], "port": a[1], "peer_device": b[0], "peer_port": b[1]} for a, b in CABLES],
        "port_samples": samples,
    }
    watching = Watching(backend, [hook(severity="info")], resolve_after_s=100, page_silent_share=0.25)
    return watching.play(batches=[check_rows(KINDS[kind], rows).batch for kind, rows in records.items()])


@pytest.mark.slow
def test_a_dead_switch_is_one_incident_with_the_hosts_behind_it_until_it_is_back(backend):
    outage = (100, 900)
    watching = watch(backend, dead={"leaf0": outage}, silent=dict.fromkeys(HOSTS[:6], outage))

    [opened] = watching.at(95, 110, 240)
    watching.restart()
    assert watching.at(400, 890) == []
    [resolved] = watching.at(910, 1100)

    assert events([opened, resolved]) == [
        ("opened", "device_down", "critical"),
        ("resolved", "device_down", "critical"),
    ]
    assert (opened.incident.summary, opened.incident.devices) == (
        "Device leaf0 went down.",
        [*HOSTS[:6], "leaf0"],
    )


def test_a_rebooted_host_is_one_incident(backend):
    watching = watch(backend, dead={"h3": (100, 400)})
    messages = watching.at(95, 110, 300, 410, 600)
    assert events(messages) == [("opened", "device_down", "warning"), ("resolved", "device_down", "warning")]
    assert str(messages[0].incident.location) == "h3"


def test_a_rack_that_loses_power_is_one_incident_and_its_switches_are_not_accused(backend):
    [message] = watch(backend, dead=dict.fromkeys(HOSTS[:6], FOR_EVER)).at(110)
    assert message.incident.summary == "6 devices (h0, h1, h2, h3 and 2 more) went down."


def test_a_pulled_cable_names_both_ends_and_their_light_and_stays_open_while_it_is_down(backend):
    watching = watch(backend, pulled={("leaf1", "up0"): (100, 1000)})

    [opened] = watching.at(110, 990)
    assert events(watching.at(1010, 1200)) == [("resolved", "link_down", "warning")]

    assert opened.incident.summary == "A link going down on leaf1 up0 ↔ spine0 swp1."
    assert "spine0 swp1 receives -40.0 dBm and sends -3.0 dBm" in opened.incident.evidence


@pytest.mark.slow
def test_a_mass_loss_of_telemetry_is_one_incident_and_whoever_stays_away_gets_another(backend):
    watching = watch(backend, silent=dict.fromkeys(HOSTS, (100, 600)) | {"h0": FOR_EVER})

    [opened] = watching.at(95, 230)
    assert (events([opened]), len(opened.incident.devices)) == (
        [("opened", "telemetry_lost", "critical")],
        12,
    )
    assert events(watching.at(590, 610, 750, 760)) == [
        ("resolved", "telemetry_lost", "critical"),
        ("opened", "telemetry_lost", "warning"),
    ]
    assert [incident.summary for incident in watching.open] == ["Device h0 stopped reporting."]


def test_neither_a_slow_clock_nor_our_own_absence_is_silence(backend):
    away = dict.fromkeys({end[0] for cable in CABLES for end in cable}, (300, 700))
    watching = watch(backend, silent=away)
    for time in (100, 290):
        store(
            backend, port_samples=[{"ts": T0 + time - 200, "interval_s": 10, "device": "slow", "port": "p"}]
        )
        assert watching.at(time) == []
    watching.restart()
    assert watching.at(690, 750) == []


def test_what_never_comes_back_is_given_up_after_a_week_and_not_called_well(backend):
    watching = watch(backend, silent={"h0": FOR_EVER})
    watching.at(95, 230)
    watching.restart()
    assert events(watching.at(86_400)) == []
    [message] = [m for m in watching.at(7 * 86_400 + 200) if m.incident.devices == ["h0"]]
    assert message.incident.resolution == "After 7 d without news it is no longer followed."


def silence(backend, **scope):
    return backend.alert_state.silence(SilenceRequest(**scope), T0 + 100)


def test_a_silence_does_not_cover_what_its_incident_grows_into(backend):
    watching = watch(backend, pulled={("leaf2", "swp0"): FOR_EVER}, dead={"leaf2": (160, math.inf)})
    [cable] = watching.at(110)
    silence(backend, incident=cable.incident.id)
    assert backend.alert_state.listing(AlertsQuery(), T0 + 120).silenced == [cable.incident.id]
    assert events(watching.at(170)) == [("updated", "device_down", "critical")]
    assert backend.alert_state.listing(AlertsQuery(), T0 + 170).silenced == []


def test_the_loss_of_two_devices_is_silenced_only_if_both_are(backend):
    watching = watch(backend, dead=dict.fromkeys(("leaf0", "leaf3"), FOR_EVER))
    silence(backend, device="leaf0")
    other = silence(backend, device="leaf3")
    assert watching.at(95, 110) == []
    backend.alert_state.lift(other.id)
    assert events(watching.at(120)) == [("opened", "device_down", "critical")]


@pytest.mark.slow
@pytest.mark.parametrize("pulled", [(250, 700), (100, 700)], ids=["falls again", "stays down"])
def test_a_cable_does_not_keep_the_outage_of_switches_open(backend, pulled):
    dead = dict.fromkeys(("leaf0", "leaf3"), (100, 200))
    watching = watch(backend, dead=dead, pulled={("leaf3", "swp0"): pulled})
    assert events(watching.at(95, 110, 190, 210)) == [("opened", "device_down", "critical")]
    assert events(watching.at(260, 310, 320, 690)) == [
        ("resolved", "device_down", "critical"),
        ("opened", "link_down", "warning"),
    ]
    assert [it.summary for it in watching.open] == ["A link going down on h6 eth1 ↔ leaf3 swp0."]
    assert events(watching.at(710, 1400)) == [("resolved", "link_down", "warning")]


def reconfigure(watching, *destinations):
    watching.config = type(watching.config)(**dict(watching.config) | {"destinations": destinations})
    watching.restart()


def test_a_renamed_destination_carries_on(backend):
    watching = watch(backend, dead={"leaf0": (100, 300)})
    watching.at(95)
    watching.evaluate(110)
    reconfigure(watching, hook("renamed"))
    assert [(m.destination, m.event) for m in watching.at(120, 310, 500)] == [
        ("renamed", "opened"),
        ("renamed", "resolved"),
    ]
    assert backend.alerts(AlertsQuery()).backlogs == []


def test_a_removed_destinations_messages_are_set_aside_in_plain_view(backend):
    watching = watch(backend, dead={"leaf0": FOR_EVER})
    watching.at(95)
    watching.evaluate(110)
    reconfigure(watching, hook("another", url="http://127.0.0.1:9/another"))
    assert [m.destination for m in watching.at(120)] == ["another"]
    http = operators_client(backend)
    assert 'fabriclens_alerts_refused{destination="hook"} 1.0' in http.get("/metrics").text
    assert [c.state for c in backend.doctor(ClusterQuery()).checks if c.source == "alerts to hook"] == [
        "failed"
    ]
    assert http.post("/api/v1/alerts/resend", json={"destination": "hock"}).status_code == 404
    assert http.post("/api/v1/alerts/resend", json={"discard": True}).json() == {"messages": 1}
    assert backend.alerts(AlertsQuery()).backlogs == []


@pytest.mark.slow
@pytest.mark.parametrize(("state", "severity"), [("NODE_FAIL", "critical"), ("COMPLETED", "warning")])
def test_a_silent_host_pages_if_a_job_died_with_it(backend, state, severity):
    watching = watch(backend, silent={"h0": FOR_EVER})
    life = {"job": "1", "start": T0, "end": T0 + 200}
    step = life | {"step": "0"}
    store(
        backend, jobs=[life | {"state": state}], steps=[step], placements=[step | {"host": "h0", "rank": 0}]
    )
    assert events(watching.at(95, 230)) == [("opened", "telemetry_lost", severity)]


def test_a_silence_takes_only_a_known_device_under_the_name_that_incidents_use(backend):
    watch(backend).at(50)
    with pytest.raises(NotFoundError, match="no device 'laef1'; did you mean leaf1"):
        backend.silence(SilenceRequest(device="laef1"))
    assert backend.silence(SilenceRequest(device="LEAF1")).device == "leaf1"
    store(backend, port_samples=[{"ts": T0 + 50, "interval_s": 10, "device": "uncabled", "port": "p"}])
    assert backend.silence(SilenceRequest(device="uncabled")).device == "uncabled"
