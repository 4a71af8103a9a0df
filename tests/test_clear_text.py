"""Other services' credentials stay off the network unless it is encrypted, or the config allows it."""

import pytest

from fabriclens.config import Config
from fabriclens.config.clear_text import check_services, check_sources
from fabriclens.model.errors import BadInputError
from tests.support import free_port, refused


def destination(kind, url, **keys):
    return {"alerts": {"destinations": [{"type": kind, "url": url, **keys}]}}


def check(settings):
    config = Config.model_validate(settings)
    check_sources(config)
    check_services(config)


@pytest.mark.parametrize(
    "settings",
    [
        {"collect": {"rest_url": "http://far.invalid:6820"}},
        {"collect": {"prometheus": [{"url": "http://far.invalid", "token": "hunter2"}]}},
        {"collect": {"prometheus": [{"url": "http://me:hunter2@far.invalid"}]}},
        {
            "collect": {
                "exporters": [{"urls": ["https://a.invalid", "http://far.invalid"], "token": "hunter2"}]
            }
        },
        {"serve": {"clickhouse": "clickhouse://me:hunter2@far.invalid/db"}},
        {"serve": {"clickhouse": "clickhouse://me:hunter2@localhost/db?alt_hosts=far.invalid:9000"}},
        destination("slack", "http://far.invalid/hunter2"),
        destination("pagerduty", "http://far.invalid", routing_key="hunter2"),
        destination("alertmanager", "http://me:hunter2@far.invalid"),
    ],
)
def test_refused_unless_the_config_allows_it(settings):
    with pytest.raises(BadInputError, match=r"to far\.invalid in the clear") as refusal:
        check(settings)
    assert "hunter2" not in str(refusal.value)
    check(settings | {"plain_http": True})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"collect": {"rest_url": "https://far.invalid:6820"}},
        {"collect": {"rest_url": "http://127.0.0.1:6820"}},
        {"collect": {"prometheus": [{"url": "http://far.invalid"}]}},
        {"serve": {"clickhouse": "clickhouse://far.invalid/db"}},
        {"serve": {"clickhouse": "clickhouses://me:hunter2@far.invalid/db"}},
        {"serve": {"clickhouse": "clickhouse://me:hunter2@far.invalid/db?secure=True"}},
        destination("webhook", "http://far.invalid", secret="hunter2"),
        destination("alertmanager", "http://far.invalid"),
    ],
)
def test_what_is_encrypted_local_or_sends_no_credential_passes(settings):
    assert check(settings) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("collect", '[collect]\nrest_url = "http://PLACE"'),
        ("serve", '[serve]\nclickhouse = "clickhouse://me:hunter2@PLACE"'),
    ],
)
def test_the_commands_refuse_before_they_connect(tmp_path, command, text):
    # Loopback, but not by a name that says so.
    text = text.replace("PLACE", f"127.1:{free_port()}")
    (config := tmp_path / "c.toml").write_text(f'state = "{tmp_path}"\n{text}')
    assert "to 127.1 in the clear" in refused(command, "--config", config)
