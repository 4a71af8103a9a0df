"""Keep a copy of the cluster's pods: list them page by page, then watch."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import orjson
from kubernetes import client
from kubernetes.watch.watch import iter_resp_lines
from tenacity import Retrying, TryAgain, wait_random_exponential

from fabriclens import raw_output
from fabriclens.collectors.kubernetes.api import PAGE_SIZE, describe_failure
from fabriclens.config.kubernetes import KubernetesConfig
from fabriclens.formats.kubernetes.pods import Pod, read_pod
from fabriclens.model.errors import BadInputError, UnavailableError

log = logging.getLogger(__name__)

# The server ends each watch after this long, so a longer silence is a dead connection.
WATCH_S = 60
MAX_BACK_OFF_S = 30  # a watch that lasted longer is begun again at once
_BACK_OFF = wait_random_exponential(multiplier=0.5, min=0.25, max=MAX_BACK_OFF_S)
_GONE = 410


class _ExpiredError(Exception):
    """The server no longer holds the version that was asked for."""


class PodWatch:
    def __init__(self, api: Any, namespace: str | None, config: KubernetesConfig, timeout_s: float) -> None:
        pods = partial(api.list_namespaced_pod, namespace) if namespace else api.list_pod_for_all_namespaces
        self._call = partial(pods, label_selector=config.selector or None, _preload_content=False)
        self._user_key, self._timeout_s = config.user_key, timeout_s
        self._lock, self._tried, self._stop = threading.Lock(), threading.Event(), threading.Event()
        self._pods: dict[str, Pod] = {}
        self._departed: list[tuple[Pod, float]] = []
        self._version: str | None = None
        self._fresh_at = 0.0
        self._problem: str | None = "it has not yet listed its pods"
        threading.Thread(target=self._follow, name="pods", daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def check(self) -> None:
        """A copy that may be behind would pass for a job that runs on, or for one that has ended."""
        self._tried.wait(self._timeout_s)
        if problem := self._problem:
            raise UnavailableError(f"Kubernetes' API server: {problem}")

    def pods(self) -> list[Pod]:
        with self._lock:
            return list(self._pods.values())

    def take(self) -> tuple[list[Pod], list[tuple[Pod, float]]]:
        """The pods that exist; and those deleted since the last call, with when they last existed."""
        with self._lock:
            departed, self._departed = self._departed, []
            return list(self._pods.values()), departed

    def _follow(self) -> None:
        while not self._stop.is_set():
            Retrying(wait=_BACK_OFF)(self._list_and_watch)

    def _list_and_watch(self) -> None:
        if self._stop.is_set():
            return
        began = time.monotonic()
        try:
            if self._version is None:
                self._list()
            self._watch()
        except _ExpiredError:
            log.info("the pods' version has expired; listing them again")
            self._version, self._problem = None, "its pods are being listed again"
        except Exception as error:
            self._problem = describe_failure(error, "list and watch pods")
            self._tried.set()
        if time.monotonic() - began < MAX_BACK_OFF_S:
            raise TryAgain

    @contextmanager
    def _response(self, wait_s: float, **options: object) -> Iterator[Any]:
        try:
            response = self._call(_request_timeout=(self._timeout_s, wait_s), **options)
            try:
                if response.status != 200:
                    raise client.ApiException(response.status, response.reason)
                yield response
            finally:
                response.close()
                response.release_conn()
        except client.ApiException as error:
            if error.status == _GONE:
                raise _ExpiredError from None
            raise

    def _list(self) -> None:
        pods, token = dict[str, Pod](), None
        while True:
            with self._response(self._timeout_s, limit=PAGE_SIZE, _continue=token) as response:
                raw_output.keep("kubernetes", "pods", response.data, is_piece=True)
                page = orjson.loads(response.data)
            pods |= {pod.uid: pod for item in page["items"] or () if (pod := self._read(item))}
            if not (token := page["metadata"].get("continue")):
                break
        with self._lock:
            self._departed += [(pod, self._fresh_at) for uid, pod in self._pods.items() if uid not in pods]
            self._pods, self._fresh_at = pods, time.time()
            self._version = page["metadata"]["resourceVersion"]

    def _watch(self) -> None:
        # The client's own Watch builds a model of each pod, and without that fails on an ERROR event.
        options = {"resource_version": self._version, "timeout_seconds": WATCH_S, "watch": True}
        with self._response(WATCH_S + self._timeout_s, allow_watch_bookmarks=True, **options) as stream:
            self._problem = None
            self._tried.set()
            for line in filter(None, iter_resp_lines(stream)):
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise _ExpiredError
                self._apply(event["type"], event["object"])
        self._fresh_at = time.time()

    def _apply(self, change: str, item: dict[str, Any]) -> None:
        pod = None if change == "BOOKMARK" else self._read(item)
        with self._lock:
            self._version, self._fresh_at = item["metadata"]["resourceVersion"], time.time()
            earlier = self._pods.pop(item["metadata"].get("uid"), None)
            if pod and change != "DELETED":
                self._pods[pod.uid] = pod
            elif gone := pod or earlier:
                self._departed.append((gone, self._fresh_at))

    def _read(self, item: dict[str, Any]) -> Pod | None:
        try:
            pod = read_pod(item, self._user_key)
        except BadInputError as error:
            log.warning("pod %r is skipped: %s", item["metadata"].get("name"), error)
            return None
        return pod.keeping(earlier.ended) if pod and (earlier := self._pods.get(pod.uid)) else pod
