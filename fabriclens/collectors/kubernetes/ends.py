"""The ends that no kubelet reports: a pod on a dead node reads as running for as long as it exists."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fabriclens.collectors.kubernetes.steps import NODE_MISSED_AFTER_S
from fabriclens.formats.kubernetes.pods import Life, Pod

OVERDUE_AFTER_S = 120  # past a deletion's deadline; a large container takes a while to unmap its memory
GIVEN_UP_AFTER_S = 300  # as long as Kubernetes waits for a silent node, unless the pod tolerates that


def presumed_ends(pods: Sequence[Pod], gone_at: Mapping[str, float], now: float) -> dict[str, Life]:
    """By container, for the pods of one job."""
    falls = (life.end or 0 for pod in pods for life in pod.ended.values() if life.state != "COMPLETED")
    last_fall, presumed = max(falls, default=-math.inf), {}
    for pod in (pod for pod in pods if pod.lives and pod.lives[-1].end is None):
        life = pod.lives[-1]
        if end := _end(pod, gone_at.get(pod.uid), last_fall, now):
            presumed[life.container] = replace(life, end=max(life.start, end[0]), state=end[1])
    return presumed


def _end(pod: Pod, gone_at: float | None, last_fall: float, now: float) -> tuple[float, str] | None:
    stop, state = pod.stop, pod.stop.state if pod.stop else "CANCELLED"
    if (silent := pod.silent_since) and not (stop and stop.at < silent):
        # Silence alone proves nothing: containers run on while their kubelet is down.
        others_fell = last_fall >= silent - NODE_MISSED_AFTER_S and now >= silent + GIVEN_UP_AFTER_S
        if stop or gone_at or others_fell:
            return silent, "NODE_FAIL"
    if pod.deadline and (gone_at or now) >= pod.deadline + OVERDUE_AFTER_S:
        return pod.deadline, state
    if gone_at or pod.finished:
        return gone_at or (stop and stop.at) or now, state
    return None
