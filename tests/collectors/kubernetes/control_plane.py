"""A real kube-apiserver and etcd on loopback. There is no kubelet, so the tests write the pods' status."""

import json
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.certificates import self_signed
from tests.collectors.helpers import started
from tests.support import eventually, free_port

ADMIN = "the-admins-token"


class ControlPlane:
    def __init__(self, folder, stack):
        self.folder, self._server = folder, stack.enter_context(ExitStack())
        self._certificate, self._key = self_signed(folder)
        self._etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._port, self._spare_port = free_port(), free_port()
        (folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n")
        etcd = (f"--listen-client-urls={self._etcd}", f"--advertise-client-urls={self._etcd}")
        etcd += (f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}")
        etcd += (f"--initial-cluster=default={peers}", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        stack.enter_context(started("etcd", *etcd))
        self.http = stack.enter_context(
            httpx.Client(
                headers={"Authorization": f"Bearer {ADMIN}"},
                verify=ssl.create_default_context(cafile=self._certificate),
                timeout=30,
                trust_env=False,
            )
        )
        self._start(self._port)

    def _start(self, port):
        command = (
            *(
                "kube-apiserver",
                f"--etcd-servers={self._etcd}",
                f"--secure-port={port}",
                "--bind-address=127.0.0.1",
            ),
            *(
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
            ),
            *(f"--tls-cert-file={self._certificate}", f"--tls-private-key-file={self._key}"),
            *(f"--service-account-key-file={self._key}", f"--service-account-signing-key-file={self._key}"),
            *("--service-account-issuer=https://localhost", f"--token-auth-file={self.folder}/tokens.csv"),
            *("--disable-admission-plugins=ServiceAccount", "--service-cluster-ip-range=192.0.2.0/24"),
        )
        log = self._server.enter_context((self.folder / "apiserver.log").open("w"))
        process = self._server.enter_context(started(*command, stderr=log, stdin=subprocess.DEVNULL))
        self.http.base_url = f"https://127.0.0.1:{port}"

        def ready():
            assert process.poll() is None, (self.folder / "apiserver.log").read_text()[-1000:]
            with suppress(httpx.TransportError):
                return self.http.get("/readyz").is_success

        eventually(ready, 120)

    @contextmanager
    def away(self):
        """Killed, and run on another port meanwhile, so that pods can change unseen."""
        self._server.close()
        self._start(self._spare_port)
        yield
        self._server.close()
        self._start(self._port)

    def kubeconfig(self, token=ADMIN):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._certificate),
        }
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (file := self.folder / f"kubeconfig-{token[-8:]}").write_text(json.dumps(config))
        return file

    def ask(self, verb, path, body=None, **options):
        reply = self.http.request(verb, path, json=body, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def create(self, thing, namespace=None):
        version, kind = thing["apiVersion"], thing["kind"]
        namespace = thing["metadata"].get("namespace", namespace)
        inside = "" if kind.startswith(("Cluster", "Namespace")) else f"/namespaces/{namespace}"
        return self.ask(
            "POST", f"/{'apis' if '/' in version else 'api'}/{version}{inside}/{kind.lower()}s", thing
        )

    def add_namespace(self, name):
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def run(self, pod, namespace="team-a"):
        metadata = {
            key: value for key, value in pod["metadata"].items() if key not in ("uid", "creationTimestamp")
        }
        self.create(pod | {"metadata": metadata | {"namespace": namespace}})
        self.report(pod, namespace)

    def report(self, pod, namespace="team-a"):
        path = f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}/status"
        self.ask(
            "PATCH", path, {"status": pod["status"]}, headers={"Content-Type": "application/merge-patch+json"}
        )

    def delete(self, pod, namespace="team-a"):
        self.ask(
            "DELETE", f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}?gracePeriodSeconds=0"
        )
