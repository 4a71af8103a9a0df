"""Each file of deploy/ under its own tool, and each config that they hold under ours."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from fabriclens.config import load_config
from tests.support import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/fabriclens"


def run(program, *arguments, env=None):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return subprocess.run([program, *arguments], capture_output=True, text=True, env=os.environ | (env or {}))


@pytest.mark.parametrize("name", ["fabriclens.toml", "compose.toml"])
def test_a_config_loads_and_asks_for_credentials(name):
    assert load_config(DEPLOY / name).serve.access.is_on


def test_systemd_accepts_the_units(tmp_path):
    for unit in DEPLOY.glob("systemd/*.service"):
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/fabriclens/bin/fabriclens", sys.executable)
        )
    units = sorted(tmp_path.iterdir())
    done = run("systemd-analyze", "verify", *units)
    assert (len(units), done.returncode, "fabriclens" in done.stderr) == (3, 0, False), done.stderr


def test_compose_accepts_its_file_only_with_the_secrets(tmp_path):
    (empty := tmp_path / "env").touch()
    command = ("docker-compose", "--env-file", empty, "-f", DEPLOY / "compose.yaml", "config")
    assert "set it" in run(*command).stderr
    done = run(*command, env=dict.fromkeys(("CLICKHOUSE_PASSWORD", "AGENT_TOKEN", "OPERATOR_TOKEN"), "x"))
    assert yaml.safe_load(done.stdout)["services"].keys() == {"clickhouse", "fabriclens"}


@pytest.mark.parametrize(
    ("values", "workloads"),
    [
        ("cluster=a", {"StatefulSet", "DaemonSet"}),
        (
            "cluster=a,clickhouse=true,tlsSecret=t,server.extraReplicas=2,agent.enabled=false,"
            "access=munge = true",
            {"StatefulSet", "Deployment"},
        ),
    ],
)
def test_helm_accepts_the_chart(tmp_path, values, workloads):
    linted = run("helm", "lint", "--strict", CHART, "--set", values)
    assert linted.returncode == 0, linted.stdout
    objects = {
        o["kind"]: o for o in yaml.safe_load_all(run("helm", "template", CHART, "--set", values).stdout)
    }
    assert objects.keys() == {"ConfigMap", "Service", *workloads}
    for spec in (objects[kind]["spec"] for kind in workloads):
        assert spec["selector"]["matchLabels"].items() <= spec["template"]["metadata"]["labels"].items()
    (tmp_path / "c.toml").write_text(objects["ConfigMap"]["data"]["fabriclens.toml"])
    assert load_config(tmp_path / "c.toml").cluster == "a"
