"""Group pods into runs, and remember these: the API forgets a pod, and with it a restart."""

import logging
from collections import defaultdict
from pathlib import Path

import orjson
from pydantic import TypeAdapter, ValidationError

from fabriclens.collectors.kubernetes.runs import Run
from fabriclens.collectors.runtime.fact_tracker import save_state
from fabriclens.formats.kubernetes.pods import Pod
from fabriclens.model.records import Records

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, restart_wait_s: float, state: Path | None = None) -> None:
        self._restart_wait_s, self._state = restart_wait_s, state
        self._runs: dict[tuple[str, str, str], Run] = {}
        self._saved = b""
        try:
            saved = (
                TypeAdapter(list[Run]).validate_json(state.read_bytes()) if state and state.exists() else []
            )
            self._runs = {(run.namespace, run.name, run.uid): run for run in saved}
        except (OSError, ValidationError) as error:
            reason = str(error).splitlines()[0]
            log.warning("%s cannot be read (%s); running jobs count their steps anew", state, reason)

    def records(self, present: list[Pod], departed: list[tuple[Pod, float]], now: float) -> Records:
        records: Records = {"jobs": [], "steps": [], "placements": [], "containers": []}
        gone_at = {pod.uid: time for pod, time in departed}
        for pod in present:
            # Its labels left the selector, and came back.
            gone_at.pop(pod.uid, None)
        by_run = self._grouped([*(pod for pod, _ in departed), *present])
        for key in dict.fromkeys([*self._runs, *by_run]):
            run, pods = self._runs.setdefault(key, Run(*key)), by_run.get(key, [])
            for kind, rows in run.advance(pods, gone_at, now, self._restart_wait_s).items():
                records[kind] += rows
            if run.start is None and not pods:
                del self._runs[key]
        if self._state and (content := orjson.dumps(runs := list(self._runs.values()))) != self._saved:
            self._saved, self._state = content, self._state if save_state(self._state, runs) else None
        return records

    def _grouped(self, pods: list[Pod]) -> dict[tuple[str, str, str], list[Pod]]:
        members = [(pod, pod.member) for pod in sorted(pods, key=lambda pod: pod.created) if pod.member]
        # An MPI launcher is owned by a Job in between, so it joins the latest of its name.
        latest = {(namespace, name): uid for namespace, name, uid in self._runs}
        latest |= {(pod.namespace, member.name): member.uid for pod, member in members if member.uid}
        grouped = defaultdict(list)
        for pod, member in members:
            uid = member.uid or latest.get((pod.namespace, member.name), "")
            grouped[pod.namespace, member.name, uid].append(pod)
        return grouped
