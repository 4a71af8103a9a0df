"""Group pods into runs, and remember these: the API forgets a pod, and with it a restart."""

from collections import defaultdict
from pathlib import Path

from pydantic import TypeAdapter

from fabriclens.collectors.kubernetes.runs import Run
from fabriclens.collectors.runtime.saved_state import SavedState
from fabriclens.formats.kubernetes.pods import Pod
from fabriclens.model.records import Records


class Jobs:
    def __init__(self, restart_wait_s: float, state: Path | None = None) -> None:
        self._restart_wait_s, self._state = restart_wait_s, SavedState(state)
        saved = self._state.load(TypeAdapter(list[Run]).validate_json, "running jobs count their steps anew")
        self._runs = {(run.namespace, run.name, run.uid): run for run in saved or ()}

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
        self._state.save(list(self._runs.values()))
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
