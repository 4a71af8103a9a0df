"""Programs under measurement, and what they use."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support import eventually, free_port

FABRICLENS = (sys.executable, "-m", "fabriclens")


@dataclass(frozen=True)
class Program:
    pid: int
    url: str = ""

    def _family(self) -> list[Path]:
        children = [
            pid
            for file in Path(f"/proc/{self.pid}/task").glob("*/children")
            for pid in file.read_text().split()
        ]
        return [Path(f"/proc/{pid}") for pid in (self.pid, *children)]

    def cpu_s(self) -> float:
        fields = [(folder / "stat").read_text().rpartition(")")[2].split() for folder in self._family()]
        return sum(int(ticks) for own in fields for ticks in own[11:15]) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        peaks = (re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text()) for folder in self._family())
        return sum(int(peak[1]) for peak in peaks if peak) * 1024 / 1e6


@contextmanager
def started(
    *command: object, log: Path, url: str = "", env: dict[str, str] | None = None
) -> Iterator[Program]:
    """Yields once `url` answers."""

    def answers() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended: {log.read_text()[-2000:]}")
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).status_code < 500
        return False

    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {})
        )
    try:
        if url:
            eventually(answers)
        yield Program(process.pid, str(httpx.URL(url).join("/")).rstrip("/") if url else "")
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def server(data: Path, config: str = "") -> Iterator[Program]:
    """`config` goes under [serve]."""
    data.mkdir(parents=True, exist_ok=True)
    (data / "benchmark.toml").write_text(f"[serve]\n{config}")
    port = free_port()
    command = (*FABRICLENS, "serve", "--data", data, "--port", port, "--config", data / "benchmark.toml")
    with started(*command, log=data / "serve.log", url=f"http://127.0.0.1:{port}/healthz") as program:
        yield program
