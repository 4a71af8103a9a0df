"""Stands in for the controllers, the kubelet and the cluster's DNS: from a workload to running containers."""

import base64
import re
import secrets
import ssl

from tests.deploy.containers import Container, add_network, build
from tests.deploy.machine import ADDRESS, NAME

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Kubelet:
    def __init__(self, machine, plane, namespace):
        self._machine, self._plane, self._namespace = machine, plane, namespace
        self._api = f"/api/v1/namespaces/{namespace}"
        self._images = {
            "fabriclens:latest": build(machine),
            "fabriclens-agent:latest": build(machine, "agent"),
        }
        self.addresses = {}
        """Of the pods, by the name of their workload."""

    def start(self, kind, name):
        """Runs the init containers to their end, and returns the other one."""
        group = "batch" if kind == "cronjob" else "apps"
        spec = self._plane.ask("GET", f"/apis/{group}/v1/namespaces/{self._namespace}/{kind}s/{name}")["spec"]
        pod = self._create_pod(name, spec.get("jobTemplate", {}).get("spec", spec))
        # The API server listens only on the machine's loopback, so its clients stay in that network.
        shares = pod["spec"].get("hostNetwork") or pod["spec"].get("serviceAccountName")
        network, self.addresses[name] = (None, ADDRESS) if shares else add_network(self._machine)
        self._publish(pod, self.addresses[name])
        volumes = {volume["name"]: self._lay_out(pod, volume) for volume in pod["spec"]["volumes"]}
        for first in pod["spec"].get("initContainers", ()):
            container = self._container(pod, first, volumes, network).start()
            assert container.wait() == 0, container.log
        [main] = pod["spec"]["containers"]
        container = self._container(pod, main, volumes, network).start()
        container.pod = pod
        return container

    def _create_pod(self, name, spec):
        """The API server checks more of a pod than of a template."""
        template = spec["template"]
        claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", ())]
        template["spec"]["volumes"] += [
            {"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}} for claim in claims
        ]
        template["spec"]["nodeName"], template["metadata"]["generateName"] = NAME, f"{name}-"
        return self._plane.ask("POST", f"{self._api}/pods", template)

    def _publish(self, pod, address):
        """A Service's name leads to the latest pod that it selects."""
        hosts = self._machine.path("/etc/hosts")
        for service in self._plane.ask("GET", f"{self._api}/services")["items"]:
            if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items():
                [port], [own] = service["spec"]["ports"], pod["spec"]["containers"][0]["ports"]
                assert (port["targetPort"], port["port"]) == (own["name"], own["containerPort"])
                assert port["protocol"] == own["protocol"]
                name = f"{service['metadata']['name']}.{self._namespace}.svc"
                others = [line for line in hosts.read_text().splitlines() if name not in line.split()]
                hosts.write_text("\n".join([*others, f"{address} {name}", ""]))

    def _lay_out(self, pod, volume):
        folder = f"/var/lib/kubelet/pods/{pod['metadata']['uid']}/{volume['name']}"
        if host := volume.get("hostPath"):
            # containerd makes a missing folder, unless the kubelet has been told to insist on it.
            self._machine.run(f"{'test -d' if host['type'] == 'Directory' else 'mkdir -p'} {host['path']}")
            return host["path"]
        if claim := volume.get("persistentVolumeClaim"):
            folder = f"/var/lib/kubelet/claims/{claim['claimName']}"
        self._machine.run(f"mkdir -p -m {777 if 'emptyDir' in volume else 755} {folder}")
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, content in self._files(source).items():
                self._machine.write(f"{folder}/{name}", content)
        if group := pod["spec"]["securityContext"].get("fsGroup"):
            self._machine.run(f"chgrp {group} {folder}; chmod g+rwxs {folder}")
        return folder

    def _files(self, source):
        if named := source.get("secret"):
            data = self._secret(named.get("secretName") or named["name"])
        elif named := source.get("configMap"):
            data = self._plane.ask("GET", f"{self._api}/configmaps/{named['name']}")["data"]
        else:
            return {}
        return {item["path"]: data[item["key"]] for item in named["items"]} if "items" in named else data

    def _secret(self, name):
        data = self._plane.ask("GET", f"{self._api}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _value(self, variable):
        source = variable.get("valueFrom", {})
        if key := source.get("secretKeyRef"):
            return self._secret(key["name"])[key["key"]]
        return {"spec.nodeName": NAME}[source["fieldRef"]["fieldPath"]] if source else variable["value"]

    def _account(self, pod):
        folder = f"/var/lib/kubelet/pods/{pod['metadata']['uid']}/account"
        request = f"{self._api}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
        server = self._plane.http.base_url
        self._machine.write(f"{folder}/token", self._plane.ask("POST", request, {})["status"]["token"])
        self._machine.write(f"{folder}/ca.crt", ssl.get_server_certificate((server.host, server.port)))
        self._machine.write(f"{folder}/namespace", self._namespace)
        return folder, {"KUBERNETES_SERVICE_HOST": server.host, "KUBERNETES_SERVICE_PORT": server.port}

    def _container(self, pod, own, volumes, network):
        spec, image = pod["spec"], self._images[own["image"]]
        security = spec["securityContext"] | own["securityContext"]
        env = {variable["name"]: self._value(variable) for variable in own.get("env", ())}
        mounts = {it["mountPath"]: (volumes[it["name"]], it.get("readOnly")) for it in own["volumeMounts"]}
        mounts["/etc/hosts"] = ("/etc/hosts", True)
        if spec.get("automountServiceAccountToken", True):
            folder, variables = self._account(pod)
            mounts[SERVICE_ACCOUNT], env = (folder, True), variables | env
        words = own.get("command", image.entrypoint) + own.get(
            "args", [] if "command" in own else image.command
        )
        assert security.get("privileged") or security["capabilities"]["drop"] == ["ALL"]
        return Container(
            self._machine,
            image,
            [re.sub(r"\$\((\w+)\)", lambda named: env.get(named[1], named[0]), word) for word in words],
            env,
            mounts,
            user=security.get("runAsUser", image.user),
            groups=[security["fsGroup"]] if "fsGroup" in security else [],
            capabilities=security.get("capabilities", {}).get("add", ()),
            privileged=security.get("privileged", False),
            read_only=security.get("readOnlyRootFilesystem", False),
            no_new_privileges=not security.get("allowPrivilegeEscalation", True),
            network=network,
            host_pids=spec.get("hostPID", False),
            cgroup=f"/kubepods/burstable/pod{pod['metadata']['uid']}/{secrets.token_hex(32)}",
        )
