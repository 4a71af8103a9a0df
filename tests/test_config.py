import re

import pytest

from fabriclens.config import Config, load_config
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


def test_the_documented_config_holds_every_key(tmp_path):
    examples = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/reference/configuration.md").read_text(), re.DOTALL
    )
    [alerts] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/operations/alerts.md").read_text(), re.DOTALL)
    config = load(tmp_path, "\n".join([*examples[:3], alerts]))
    collect, topology = config.collect, config.topology
    sources = (
        *collect.gnmi,
        *collect.snmp,
        collect.sflow,
        collect.kubernetes,
        config.check,
        *collect.infiniband,
        *collect.prometheus,
        *collect.exporters,
        config.alerts,
        config.serve.access,
        config.serve.limits,
        config.serve.retention,
    )
    for section in (config, config.serve, config.agent, collect, *sources, topology, *topology.labels):
        assert section.model_fields_set == set(type(section).model_fields)
    destinations = config.alerts.destinations
    assert {key for one in destinations for key in one.model_fields_set} == set(
        type(destinations[0]).model_fields
    )
