"""Each file of deploy/ under its own tool, and each config that they hold under ours."""

import os
import subprocess
import sys

import pytest
import yaml

from fabriclens.config import load_config
from tests.requirements import need
from tests.support import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/fabriclens"


def run(program, *arguments, env=None):
    need(program)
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


READER = {"ServiceAccount", "ClusterRole", "ClusterRoleBinding"}


@pytest.mark.parametrize(
    ("values", "workloads", "access"),
    [
        ("cluster=a,plainHttp=true", ["DaemonSet", "StatefulSet", "StatefulSet"], READER),
        (
            "cluster=a,tlsSecret=t,collect.namespaces={team-a,team-b},collect.kubernetes=short_names = true,"
            "config=[collect]\ninterval_s = 5",
            ["DaemonSet", "StatefulSet", "StatefulSet"],
            {"ServiceAccount", "Role", "RoleBinding"},
        ),
        (
            "cluster=a,clickhouse=true,tlsSecret=t,server.extraReplicas=2,agent.enabled=false,"
            "collect.enabled=false,access=munge = true",
            ["Deployment", "StatefulSet"],
            set(),
        ),
    ],
)
def test_helm_accepts_the_chart(tmp_path, values, workloads, access):
    linted = run("helm", "lint", "--strict", CHART, "--set", values)
    assert linted.returncode == 0, linted.stdout
    objects = list(yaml.safe_load_all(run("helm", "template", CHART, "--set", values).stdout))
    assert {o["kind"] for o in objects} == {"ConfigMap", "Service", *workloads, *access}
    running = [o for o in objects if o["kind"] in workloads]
    assert sorted(o["kind"] for o in running) == workloads
    for spec in (o["spec"] for o in running):
        assert spec["selector"]["matchLabels"].items() <= spec["template"]["metadata"]["labels"].items()
        pod = spec["template"]["spec"]
        assert "key" not in {mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
        assert ("initContainers" in pod) == (pod["containers"][0]["name"] != "server")
    for rule in (rule for o in objects for rule in o.get("rules", ())):
        assert (rule["resources"], rule["verbs"]) == (["pods"], ["list", "watch"])
    [text] = (o["data"]["fabriclens.toml"] for o in objects if o["kind"] == "ConfigMap")
    (tmp_path / "c.toml").write_text(text)
    config = load_config(tmp_path / "c.toml")
    assert (config.cluster, bool(config.collect.kubernetes)) == ("a", bool(access))
    assert config.plain_http == ("plainHttp" in values)


def test_the_chart_does_not_send_tokens_in_the_clear_unasked():
    assert "set tlsSecret" in run("helm", "template", CHART).stderr


@pytest.mark.parametrize("status", [0, 1, 2, 3, 4, 127, 137])
def test_the_prolog_fails_only_for_a_drained_node(tmp_path, status):
    for name, script in (
        ("fabriclens", f'echo "$@"; exit {status}'),
        ("logger", f'echo "$@" >> {tmp_path}/log'),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    env = {
        "FABRICLENS": str(tmp_path / "fabriclens"),
        "SLURMD_NODENAME": "n1",
        "PATH": f"{tmp_path}:{os.defpath}",
    }
    assert run(DEPLOY / "slurm/prolog", env=env).returncode == (status == 4)
    assert run(DEPLOY / "slurm/health-check", env=env).returncode == 0
    logged = (tmp_path / "log").read_text() if status else ""
    assert (logged.count("-- n1"), "--drain" in logged) == (2 * bool(status), False)
