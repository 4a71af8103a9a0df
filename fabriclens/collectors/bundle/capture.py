"""Hold what the sources answer while they are tried, within bounds."""

import json
import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import httpx

from fabriclens import raw_output
from fabriclens.collectors.bundle.redaction import is_kept_variable
from fabriclens.config import AgentConfig

# In characters. Each kind of source has its own share, so that a thousand exporters crowd out nothing else.
MAX_MEMBER_LENGTH, MAX_FOLDER_LENGTH = 8_000_000, 16_000_000
MAX_LIST_LENGTH = 200  # in JSON that is too long, which cannot be cut just anywhere
_JSON = re.compile(r'\s*(?:\{|\[\s*[\[\]{"])')
_IN_PROCESS = re.compile(r"(\d+|self|thread-self)/(.*)")
# Not its command line, nor anything that a collector comes to read later.
_OF_A_PROCESS = re.compile(r"cgroup|stat|status|schedstat|mounts|mountstats|net/tcp6?|environ")


def is_json(text: str) -> bool:
    return bool(_JSON.match(text))


@dataclass
class Member:
    folder: str
    name: str
    asked: str
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    is_cut: bool = False


class Capture:
    def __init__(self, config: AgentConfig) -> None:
        self._config, self._lock = config, threading.Lock()
        self._members: dict[tuple[str, str, str], Member] = {}
        self._lengths: Counter[str] = Counter()
        self._files: set[PurePath] = set()

    @property
    def members(self) -> list[Member]:
        with self._lock:
            return list(self._members.values())

    @property
    def job_processes(self) -> list[str]:
        """Of other processes, the collectors read no `stat`."""
        with self._lock:
            folders = [file.parent for file in self._files if file.name == "stat"]
        return sorted(it.name for it in folders if it.parent == self._config.proc and it.name.isdigit())

    @contextmanager
    def running(self) -> Iterator[None]:
        with raw_output.listening(self._hear), _passing_on_http():
            yield

    def _hear(self, output: raw_output.RawOutput) -> None:
        content = output.content
        text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
        with self._lock:
            if output.folder == raw_output.FILES:
                self._add_file(PurePath(output.name), text)
            elif output.is_piece or (output.folder, output.name, output.asked) not in self._members:
                self._add(output.folder, output.name, output.asked, text)

    def _add_file(self, file: PurePath, text: str) -> None:
        """As `grep -r .` prints it. Only the kernel's files: any other may be a key."""
        roots = {"sys": self._config.sys, "proc": self._config.proc}
        tree = next((name for name, root in roots.items() if file.is_relative_to(root)), None)
        if not tree or file in self._files or file.name == "cmdline" or ".." in file.parts:
            return
        self._files.add(file)
        path, lines = str(file.relative_to(roots[tree])), text.splitlines() or [""]
        if tree == "proc" and (process := _IN_PROCESS.fullmatch(path)):
            if not _OF_A_PROCESS.fullmatch(process[2]):
                return
            if file.name == "environ":
                variables = (entry.partition("=") for entry in text.split("\0"))
                lines = [f"{name}={value}" for name, _, value in variables if is_kept_variable(name, value)]
        name = "infiniband" if path.startswith("class/infiniband/") else tree
        printed = "".join(f"/{tree}/{path}:{line}\n" for line in lines)
        self._add(raw_output.FILES, name, f"what was read under /{tree}", printed)

    def _add(self, folder: str, name: str, asked: str, text: str) -> None:
        member = self._members.setdefault((folder, name, asked), Member(folder, name, asked))
        room = min(MAX_MEMBER_LENGTH - member.length, MAX_FOLDER_LENGTH - self._lengths[folder])
        if len(text) > room:
            text, member.is_cut = _shortened(text, room), True
        member.pieces += [text] * bool(text)
        member.length += len(text)
        self._lengths[folder] += len(text)


def _shortened(text: str, room: int) -> str:
    """Never within a line, where half a secret would no longer be recognised."""
    if not is_json(text):
        return text[: text.rfind("\n", 0, room) + 1]
    try:
        short = json.dumps(_with_short_lists(json.loads(text)))
    except (ValueError, RecursionError):
        return ""
    return short if len(short) <= room else ""


def _with_short_lists(value: object) -> object:
    if isinstance(value, dict):
        return {name: _with_short_lists(inner) for name, inner in value.items()}
    return list(map(_with_short_lists, value[:MAX_LIST_LENGTH])) if isinstance(value, list) else value


@contextmanager
def _passing_on_http() -> Iterator[None]:
    """Every client of every collector, which event hooks would each have to be given to."""
    send, send_later = httpx.Client.send, httpx.AsyncClient.send

    def sent(client: httpx.Client, request: httpx.Request, **options: Any) -> httpx.Response:
        return _passed_on(send(client, request, **options))

    async def sent_later(client: httpx.AsyncClient, request: httpx.Request, **options: Any) -> httpx.Response:
        return _passed_on(await send_later(client, request, **options))

    httpx.Client.send, httpx.AsyncClient.send = sent, sent_later  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        httpx.Client.send, httpx.AsyncClient.send = send, send_later  # type: ignore[method-assign]


def _passed_on(response: httpx.Response) -> httpx.Response:
    """Only the reply's body: credentials are in the headers, and may be in the request's body."""
    request, url = response.request, response.request.url
    # A reply that is streamed has not been read yet.
    with suppress(httpx.StreamError):
        query = f" (query {zlib.crc32(request.content):08x})" if request.content else ""
        asked = f"{request.method} {url.copy_with(userinfo=b'')}{query}: status {response.status_code}"
        raw_output.keep("http", url.host, response.content, asked)
    return response
