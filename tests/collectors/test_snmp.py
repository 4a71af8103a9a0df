"""Against a real snmpd, on loopback."""

import socket
from contextlib import closing, contextmanager

import pytest

from fabriclens.collectors.fabric.snmp import Snmp
from fabriclens.config.fabric import SnmpConfig
from fabriclens.formats.packets.sflow_records import Directory
from fabriclens.model.errors import BadInputError
from tests.collectors.helpers import Heard, started
from tests.support import free_port

V3 = {
    "user": "lens",
    "auth": "sha256",
    "auth_password": "env:LENS_AUTH",
    "privacy_password": "privacy-secret",
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("snmpd"), free_port(socket.SOCK_DGRAM)
    (folder / "conf").write_text(
        f"agentaddress udp:127.0.0.1:{port}\nrocommunity lens 127.0.0.1\nsysName leaf9.example.org\n"
        "createUser lens SHA-256 auth-secret AES privacy-secret\nrouser lens priv\n"
        # The two differ only where the hash is shorter than the key.
        "createUser cisco SHA auth-secret AES-256-C privacy-secret\nrouser cisco priv\n"
        "createUser blumenthal SHA auth-secret AES-256 privacy-secret\nrouser blumenthal priv\n"
        # At snmpd's own 10 Mb/s, other tests' traffic would read as a jump of the counter.
        "override .1.3.6.1.2.1.31.1.1.1.15.1 unsigned 400000\n"
    )
    with started(
        "snmpd",
        "-f",
        "-C",
        "-c",
        folder / "conf",
        "-I",
        "-smux",
        env={"MIBS": "", "SNMP_PERSISTENT_DIR": str(folder)},
    ):
        yield f"127.0.0.1:{port}"


@contextmanager
def polling(*configs, directory=None):
    with closing(Snmp([SnmpConfig(interval_s=0.5, **config) for config in configs], directory)) as snmp:
        yield Heard(snmp)


@pytest.mark.slow
def test_v2c_and_v3_report_while_a_dead_switch_and_a_wrong_password_are_named(address, monkeypatch):
    monkeypatch.setenv("LENS_AUTH", "auth-secret")
    directory = Directory()
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        silent = f"127.0.0.1:{mute.getsockname()[1]}"
        with polling(
            {"community": "lens", "switches": [address], "addresses": {"slow": silent}, "timeout_s": 3600},
            {"addresses": {"secure": address}, **V3},
            {"addresses": {"locked": address}, **V3, "auth_password": "another-secret"},
            {"community": "lens", "addresses": {"dead": silent}, "timeout_s": 0.2},
            directory=directory,
        ) as heard:
            for device in ("leaf9", "secure"):
                rows = heard.until("port_samples", 3, device=device, port="lo")
                assert all(row["tx_bytes"] >= 0 and row["gbps"] == 400 for row in rows)
            assert "timeout" in heard.until("source_states", device="dead", state="failed")[0]["text"]
            assert (
                "`auth_password`" in heard.until("source_states", device="locked", state="failed")[0]["text"]
            )
    assert {row["device"] for row in heard.rows("port_samples")} == {"leaf9", "secure"}
    assert heard.rows("devices", device="secure")[0]["alias"] == "leaf9.example.org"
    assert directory.ports["leaf9", 1] == "lo"
    assert "no LLDP neighbours" in heard.limits
    assert "It gives no pauses; let the view include ARISTA-PFC-MIB" in heard.limits
    assert "secret" not in heard.limits


@pytest.mark.slow
def test_either_kind_of_aes256_needs_no_setting(address):
    config = V3 | {"auth": "sha", "auth_password": "auth-secret", "privacy": "aes256", "timeout_s": 1}
    users = ("cisco", "blumenthal", "nobody")
    with polling(*(config | {"user": user, "addresses": {user: address}} for user in users)) as heard:
        for user in users[:2]:
            assert heard.until("port_samples", device=user, port="lo")
        heard.until_limited("Set `user`")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (V3, r"auth_password: \$LENS_AUTH is not set"),
        (V3 | {"auth_password": "short"}, "at least 8"),
        ({"community": "file:/absent"}, "/absent cannot be read"),
    ],
)
def test_bad_credentials_stop_the_start(config, words):
    with pytest.raises(BadInputError, match=words):
        Snmp([SnmpConfig(switches=["127.0.0.1"], **config)])
