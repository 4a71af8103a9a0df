"""`check`, `avoid` and `topology --slurm` as they are run, without Slurm."""

import json
import math
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fabriclens.collectors.scheduler.choice import node_control
from fabriclens.config import CollectConfig
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit
from tests.correlator.scenes import edited, hurt, scene
from tests.support import T0, fabriclens, free_port, refused, serving

AT = f"--at={T0 + 790}"
NO_SLURM = {"PATH": str(Path(sys.executable).parent)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base, data = scene(), tmp_path_factory.mktemp("data")
    faulty = hurt(base, ((0, math.inf),), loss=dict.fromkeys(base.fabric.members[0, 0], 0.02))
    fell = hurt(faulty, ((500, 505),), speed=dict.fromkeys(base.fabric.members[11, 0], 0))
    with closing(LocalBackend.open(data, create=True)) as backend:
        silent = edited(
            emit(fell), lambda kind, row: None if kind == "gpu_samples" and row["host"] == "gpu004" else row
        )
        backend.store_all(silent)
    with serving("--data", data) as url:
        yield NO_SLURM | {"FABRICLENS_SERVER": url}


@pytest.mark.slow
def test_check_is_a_nagios_plugin(server):
    whole = fabriclens("check", AT, env=server)
    loss = "gpu001: 2% of the packets that mlx5_0 sends to leaf01 swp1 never arrive"
    assert (whole.returncode, whole.stdout.splitlines()) == (
        2,
        [
            f"CRITICAL - 1 critical, 1 warning, 1 unknown, 9 ok; {loss}",
            f"CRITICAL - {loss}",
            "WARNING - gpu012: mlx5_0 (to leaf03 swp7) fell 1 time in 10 min",
            "UNKNOWN - gpu004: its GPUs have sent no recent samples",
            "OK - gpu[002-003,005-011]: no fault on 2 links and 2 GPUs",
        ],
    )
    for node, code in (("gpu002", 0), ("gpu012", 1), ("a|b\x1b", 3)):
        done = fabriclens("check", AT, env=server | {"SLURMD_NODENAME": node})
        assert (done.returncode, done.stdout.count("\n"), set(done.stdout) & set("|\x1b")) == (code, 1, set())
    answer = json.loads(fabriclens("check", "gpu001", "gpu002", AT, "--json", env=server).stdout)
    assert (len(answer["nodes"]), answer["drainable"], answer["actions"]) == (2, ["gpu001"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--drian"], "--drian"),
        (["--drain", AT], "cannot go with --at"),
        (["--window=soon"], "window_s 'soon'"),
        (["--drain", "--prolog", "--server=127.0.0.1:{port}"], "UNKNOWN - no answer from"),
        (["--drain", "gpu001"], "--drain failed: sinfo cannot be run"),
    ],
)
def test_a_check_that_cannot_be_made_is_unknown(server, options, said):
    done = fabriclens("check", *(option.format(port=free_port()) for option in options), env=server)
    assert (done.returncode, said in done.stdout + done.stderr) == (3, True), done.stderr


def test_avoid_prints_only_a_host_list(server):
    done = fabriclens("avoid", AT, env=server)
    assert (done.stdout, "data is missing: gpu004." in done.stderr) == ("gpu[001,012]\n", True)
    assert fabriclens("avoid", AT, "--level=unknown", env=server).stdout == "gpu[001,004,012]\n"


@pytest.mark.slow
def test_topology_for_slurm_needs_real_cables(server, tmp_path):
    assert fabriclens("topology", "--slurm", env=server).stdout.endswith("=spine01 Switches=leaf[01-03]\n")
    (sketch := tmp_path / "topology.conf").write_text("SwitchName=s Nodes=n[1-2]\n")
    assert "no cable from a host to a switch is known" in refused("topology", "--slurm", sketch)


@pytest.mark.parametrize(
    ("collect", "programs", "in_pod", "chosen"),
    [
        ({}, [], False, "Slurm"),
        ({}, [], True, "Slurm"),
        ({"kubernetes": {}}, [], False, "Kubernetes"),
        ({"kubernetes": {}}, ["squeue", "sinfo"], True, "Slurm"),
        ({"kubernetes": {}, "slurm": False}, ["squeue", "sinfo"], False, "Kubernetes"),
        ({"kubernetes": {}, "rest_url": "http://127.0.0.1:1"}, [], True, "Kubernetes"),
        ({"kubernetes": {}, "slurm": True}, [], False, "Slurm"),
    ],
)
def test_the_config_of_collect_says_where_to_drain(monkeypatch, collect, programs, in_pod, chosen):
    monkeypatch.setattr("fabriclens.collectors.kubernetes.cordon.connect", lambda _: None)
    monkeypatch.setattr("shutil.which", programs.count)
    monkeypatch.setattr("os.environ", {"KUBERNETES_SERVICE_HOST": "127.0.0.1"} if in_pod else {})
    assert node_control(CollectConfig(**collect), 1).wording.scheduler == chosen
