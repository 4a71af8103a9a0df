"""Cordoning, with only the rights that it needs, against a real API server."""

import json
import math
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from fabriclens.collectors.kubernetes import cordon
from fabriclens.collectors.kubernetes.cordon import REASON, KubernetesNodes
from fabriclens.config.kubernetes import KubernetesConfig
from fabriclens.health.node_report import NodeReport
from fabriclens.model.errors import UnavailableError
from fabriclens.service.backend import LocalBackend
from fabriclens.simulator.records import emit
from tests.correlator.scenes import hurt, scene
from tests.health.test_commands import NO_SLURM
from tests.health.test_draining import LOSS, NOW, act_on, broken_gpu, lossy
from tests.support import eventually, fabriclens

pytestmark = pytest.mark.slow

WELL = NodeReport(links=1, gpus=8, passed=[LOSS, "gpu_fault"])
OVERTAKEN = "has just been changed by another, and is left so"


class Cluster:
    def __init__(self, plane, kubeconfig):
        self.plane, self.kubeconfig = plane, kubeconfig
        self.nodes = KubernetesNodes(KubernetesConfig(kubeconfig=kubeconfig), 20)

    def add(self, name, tracked=True):
        """The server keeps no managedFields for an object that is made empty."""
        labels = {"kubernetes.io/hostname": name} if tracked else {}
        self.plane.ask("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
        self.boot(name, NOW - 9000)

    def patch(self, path, change, manager):
        merge = {"Content-Type": "application/merge-patch+json"}
        self.plane.ask("PATCH", f"/api/v1/nodes/{path}?fieldManager={manager}", change, headers=merge)

    def boot(self, name, at, ready="True", boot_id=None):
        since = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
        status = {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}]}
        status["nodeInfo"] = {"bootID": str(boot_id or at)}
        self.patch(f"{name}/status", {"status": status}, "kubelet")

    def kubectl(self, verb, name):
        self.patch(name, {"spec": {"unschedulable": verb == "cordon" or None}}, "kubectl")

    def before_next_patch(self, change):
        api, patch = self.nodes._api, self.nodes._api.patch_node

        def overtaken(*arguments, **options):
            api.patch_node = patch
            change()
            return patch(*arguments, **options)

        api.patch_node = overtaken

    def act(self, charts, **options):
        return act_on(self.nodes, charts, **options)

    @property
    def cordoned(self):
        return {
            node["metadata"]["name"]: node["metadata"].get("annotations", {}).get(REASON)
            for node in self.plane.ask("GET", "/api/v1/nodes")["items"]
            if node["spec"].get("unschedulable")
        }


def account(plane, name, verbs):
    rbac, own = "rbac.authorization.k8s.io", {"name": name, "namespace": "default"}
    role = {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": {"name": name}}
    plane.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": own})
    plane.create(role | {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": verbs}]})
    bound = {"roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name}}
    plane.create(
        role | bound | {"kind": "ClusterRoleBinding", "subjects": [own | {"kind": "ServiceAccount"}]}
    )
    token = plane.ask("POST", f"/api/v1/namespaces/default/serviceaccounts/{name}/token", {})["status"][
        "token"
    ]
    headers = {"Authorization": f"Bearer {token}"}
    eventually(lambda: plane.http.get("/api/v1/nodes", headers=headers).is_success)
    return plane.kubeconfig(token)


@pytest.fixture(scope="module")
def kubeconfig(plane, tmp_path_factory):
    return account(plane, tmp_path_factory.mktemp("check").name, ["get", "list", "patch"])


@pytest.fixture
def cluster(plane, kubeconfig, monkeypatch):
    monkeypatch.setattr(cordon, "PAGE_SIZE", 2)
    cluster = Cluster(plane, kubeconfig)
    for number in range(1, 6):
        cluster.add(f"n{number}", tracked=number % 2 == 0)
    yield cluster
    plane.ask("DELETE", "/api/v1/nodes")


def test_the_share_counts_only_our_cordons_and_only_ours_are_lifted(cluster):
    cluster.kubectl("cordon", "n1")
    cluster.boot("n2", NOW, ready="Unknown")
    assert cluster.act({f"n{number}": lossy() for number in range(1, 7)}, share=0.4) == [
        "is cordoned already, and left so",
        "is not ready already, and left so",
        "not cordoned: at most 2 of 5 nodes may be",
        "not cordoned: Kubernetes has no such node",
        "cordoned",
        "cordoned",
    ]
    reason = f"fabriclens: it loses packets [{LOSS}]"
    assert cluster.cordoned == {"n1": None, "n3": reason, "n4": reason}
    assert cluster.act({"n1": WELL, "n3": WELL, "n4": lossy()}) == ["uncordoned", "stays cordoned"]
    assert cluster.cordoned == {"n1": None, "n4": reason}
    assert "annotations" not in cluster.plane.ask("GET", "/api/v1/nodes/n3")["metadata"]


def test_an_administrator_takes_a_cordon_over(cluster):
    cluster.act({"n1": lossy(), "n2": lossy()}, share=1)
    cluster.kubectl("uncordon", "n1")
    cluster.kubectl("cordon", "n1")
    cluster.patch("n2", {"metadata": {"annotations": {REASON: None}}}, "kubectl")
    assert (cluster.act({"n1": WELL, "n2": WELL}), list(cluster.cordoned)) == ([], ["n1", "n2"])


def test_an_administrator_wins_the_race_and_a_heartbeat_does_not(cluster):
    cluster.before_next_patch(lambda: cluster.kubectl("cordon", "n1"))
    assert (cluster.act({"n1": lossy()}), cluster.cordoned) == ([OVERTAKEN], {"n1": None})
    cluster.before_next_patch(lambda: cluster.boot("n2", NOW - 8000))
    assert cluster.act({"n2": lossy()}) == ["cordoned"]
    cluster.before_next_patch(
        lambda: cluster.patch("n2", {"metadata": {"annotations": {REASON: "RMA"}}}, "a")
    )
    assert (cluster.act({"n2": WELL}), cluster.cordoned) == ([OVERTAKEN], {"n1": None, "n2": "RMA"})


def test_a_gpu_fault_holds_until_the_boot_id_changes(cluster):
    assert cluster.act({"n1": broken_gpu()}) == ["cordoned"]
    cluster.boot("n1", NOW + 50, boot_id=NOW - 9000)
    assert cluster.act({"n1": WELL}) == ["stays cordoned until it has been rebooted"]
    cluster.boot("n1", NOW + 300)
    assert cluster.act({"n1": WELL}) == ["uncordoned"]
    assert cluster.act({"n1": broken_gpu()}) == ["not cordoned: it has been rebooted since"]


def test_a_short_name_that_two_nodes_have_cordons_neither(cluster):
    for name in ("twin.a.example", "twin.b.example"):
        cluster.add(name)
    assert cluster.act({"twin": lossy()}) == ["not cordoned: Kubernetes has no such node"]
    cluster.act({"twin.b.example": lossy()})
    assert list(cluster.cordoned) == ["twin.b.example"]


def test_a_missing_right_is_named(cluster):
    reader = Cluster(cluster.plane, account(cluster.plane, "reader", ["get", "list"]))
    with pytest.raises(UnavailableError, match=r"403.*get, list and patch nodes"):
        reader.act({"n1": lossy()})


def test_check_chooses_kubernetes_by_the_config_of_collect(cluster, tmp_path):
    base = replace(scene(duration_s=650), epoch=int(time.time()) - 620)
    faulty = hurt(base, ((0, math.inf),), loss=dict.fromkeys(base.fabric.members[0, 0], 0.02))
    with closing(LocalBackend.open(tmp_path / "data", create=True)) as backend:
        backend.store_all(emit(faulty))
    cluster.add("gpu001.example.org")
    (config := tmp_path / "c.toml").write_text(f'[collect.kubernetes]\nkubeconfig = "{cluster.kubeconfig}"\n')
    done = fabriclens(
        "check", "--drain", "--json", "--data", tmp_path / "data", "--config", config, env=NO_SLURM
    )
    assert [(it["node"], it["outcome"]) for it in json.loads(done.stdout)["actions"]] == [
        ("gpu001", "drained")
    ]
    assert "2% of the packets that mlx5_0 sends" in cluster.cordoned["gpu001.example.org"]
