import re

import pytest

from fabriclens.config import Config, all_keys, load_config
from fabriclens.config.base import Section
from fabriclens.model.errors import BadInputError
from tests.support import ROOT


def load(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    return load_config(tmp_path / "c.toml")


def test_one_file_configures_all_three(tmp_path):
    config = load(
        tmp_path,
        '\ufeffcluster = "a"\n[serve]\nport = 1\n[agent]\nrole = "switch"\n[collect]\ninterval_s = 3',
    )
    assert (config.cluster, config.serve.port, config.agent.role, config.collect.interval_s) == (
        "a",
        1,
        "switch",
        3,
    )


def test_the_server_listens_on_loopback_by_default():
    assert Config().serve.host == "127.0.0.1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[agent]\nintervall_s = 1", "unknown key agent.intervall_s (did you mean agent.interval_s?)"),
        ("[dashboard]\nx = 1", "unknown key dashboard"),
        ("[[collect.snmp]]\nswitches = ['a']\ncomunity = 'x'", "did you mean collect.snmp.community?"),
        ("[[collect.snmp]]\nswitches = ['a']", "either community (v2c) or user (v3)"),
        ("[[collect.gnmi]]\nswitches = ['leaf[1-']", "collect.gnmi.0.switches"),
        ("[[collect.prometheus]]\nurl = 'prom:9090'", "must start with http"),
        ("[serve]\nport = 70000", "serve.port"),
        ("[agent]\nprogress_patterns = ['step (\\d+)']", "needs a group"),
        ("[agent]\nprogress_patterns = ['(']", "not a regular expression"),
        ("cluster = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        load(tmp_path, text)


def keys_in(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, prefix)}
    names = value.model_fields_set if isinstance(value, Section) else ()
    return {
        key for name in names for key in (prefix + name, *keys_in(getattr(value, name), f"{prefix}{name}."))
    }


def test_the_documented_config_holds_every_key_and_no_other(tmp_path):
    page = (ROOT / "docs/reference/configuration.md").read_text().partition("## Progress patterns")[0]
    config = load(tmp_path, "\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert keys_in(config) == set(all_keys(Config))
