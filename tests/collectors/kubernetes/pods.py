"""Pods as their controllers and the kubelet would write them."""

import hashlib
from datetime import UTC, datetime

from tests.support import T0

JOBSET, KUBEFLOW, LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"


def stamp(offset_s):
    return f"{datetime.fromtimestamp(T0 + offset_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def container_id(name, start):
    return hashlib.sha256(f"{name} {start}".encode()).hexdigest()


def state(name, start, end=None, code=0):
    if end is None:
        return {"running": {"startedAt": stamp(start)}}
    told = {"startedAt": stamp(start), "finishedAt": stamp(end), "exitCode": code}
    return {"terminated": told | {"containerID": f"containerd://{container_id(name, start)}"}}


def pod(
    name,
    labels=None,
    owner=None,
    *,
    node="n1",
    gpus=2,
    start=0,
    end=None,
    code=0,
    before=None,
    main="main",
    **spec,
):
    """`owner` is KIND/NAME, and `before` the (start, end, code) of its container's run before."""
    metadata = {"name": name, "namespace": "team-a", "uid": f"{name}@{before[0] if before else start}"}
    metadata |= {"labels": labels or {}, "creationTimestamp": stamp(before[0] if before else start)}
    if owner:
        kind, owner_name = owner.split("/")
        metadata["ownerReferences"] = [
            {
                "apiVersion": "x/v1",
                "kind": kind,
                "name": owner_name,
                "uid": f"uid-{owner_name}",
                "controller": True,
            }
        ]
    container = {
        "name": main,
        "image": "train",
        "resources": {"limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}},
    }
    container |= {"command": spec.pop("command")} if "command" in spec else {}
    status = {
        "name": main,
        "image": "train",
        "imageID": "",
        "ready": end is None,
        "restartCount": int(bool(before)),
    }
    status |= {
        "containerID": f"containerd://{container_id(name, start)}",
        "state": state(name, start, end, code),
    }
    status |= {"lastState": state(name, *before)} if before else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"nodeName": node, "restartPolicy": "OnFailure", "containers": [container], **spec},
        "status": {
            "phase": "Running" if end is None else "Failed" if code else "Succeeded",
            "containerStatuses": [status],
        },
    }


def deleted(own, at, grace_s=30):
    """The server gives a pod that has ended no grace."""
    marks = {"deletionTimestamp": stamp(at + grace_s), "deletionGracePeriodSeconds": grace_s}
    return own | {"metadata": own["metadata"] | marks}


def with_conditions(own, *conditions):
    listed = [
        {"type": kind, "status": status, "lastTransitionTime": stamp(at), "reason": reason}
        for kind, status, at, reason in conditions
    ]
    return own | {"status": own["status"] | {"conditions": own["status"].get("conditions", []) + listed}}


def disrupted(own, at, reason, grace_s=30):
    return deleted(with_conditions(own, ("DisruptionTarget", "True", at, reason)), at, grace_s)


def silent(own, at):
    """As the node controller leaves it."""
    return with_conditions(own, ("Ready", "False", at, ""), ("ContainersReady", "True", 0, ""))


def indexed(index, job="llama", suffix="", **options):
    options = {"node": f"n{index + 1}"} | options
    return pod(f"{job}-{index}{suffix}", {INDEX: str(index)}, f"Job/{job}", **options)


def kubeflow(role, index, owner="PyTorchJob/llama", **options):
    labels = {f"{KUBEFLOW}job-name": "llama", f"{KUBEFLOW}replica-type": role}
    labels |= {} if index is None else {f"{KUBEFLOW}replica-index": str(index)}
    return pod(f"llama-{role}-{index or 0}", labels, owner, **options)
