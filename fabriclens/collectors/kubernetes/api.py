"""The connection to the API server, and its failures in words."""

import os
from typing import Any

from kubernetes import client
from kubernetes import config as kubeconfig

from fabriclens.config.kubernetes import KubernetesConfig
from fabriclens.model.errors import BadInputError

PAGE_SIZE = 500  # as kubectl lists them


def connect(config: KubernetesConfig) -> Any:
    settings = client.Configuration()
    try:
        if config.kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
            kubeconfig.load_incluster_config(settings)
        else:
            file = config.kubeconfig and str(config.kubeconfig)
            kubeconfig.load_kube_config(file, config.context or None, settings, persist_config=False)
    except Exception as error:
        # The client lets the errors of YAML, of files and of its own lookups through.
        reason = (str(error) or type(error).__name__).splitlines()[0]
        raise BadInputError(f"collect.kubernetes.kubeconfig cannot be used: {reason}") from None
    settings.retries = 0
    return client.CoreV1Api(client.ApiClient(settings))


def describe_failure(error: Exception, rights: str) -> str:
    if isinstance(error, client.ApiException) and error.status:
        remedy = {401: "its credentials are refused", 403: f"it must be allowed to {rights}"}.get(
            error.status
        )
        return f"it answers {error.status} {error.reason}" + (f"; {remedy}" if remedy else "")
    reason = str(getattr(error, "reason", None) or error) or type(error).__name__
    return f"no answer ({reason.splitlines()[0]})"
