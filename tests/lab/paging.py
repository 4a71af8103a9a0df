"""The lab's server with alerts on: to a webhook, and to a real Alertmanager that passes them on to it."""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.alerts.receiver import SECRET
from tests.lab import control
from tests.lab.machines import FOLDER, run_on, start_on, wait_for

# On the controller's own loopback.
RECEIVER, ALERTMANAGER = ("127.0.0.1", 9080), "127.0.0.1:9093"
RECEIVED = FOLDER / "received.jsonl"
_URL = f"http://{RECEIVER[0]}:{RECEIVER[1]}"
_ALERTMANAGER = {
    "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
    "receivers": [{"name": "hook", "webhook_configs": [{"url": f"{_URL}/alertmanager"}]}],
}


def _alerts(causes, resolve_after_s):
    return f"""
[alerts]
page_gpu_hours = 0  # the lab's jobs use no GPU
resolve_after_s = {resolve_after_s}

[[alerts.destinations]]
type = "webhook"
url = "{_URL}/webhook"
secret = "{SECRET}"
causes = {json.dumps(causes)}

[[alerts.destinations]]
type = "alertmanager"
url = "http://{ALERTMANAGER}"
causes = {json.dumps(causes)}
"""


@contextmanager
def paging(causes, resolve_after_s=10, niceness=10):
    RECEIVED.write_text("")
    (FOLDER / "alertmanager.yml").write_text(json.dumps(_ALERTMANAGER))
    options = (f"--config.file={FOLDER}/alertmanager.yml", f"--storage.path={FOLDER}/alertmanager")
    options += (f"--web.listen-address={ALERTMANAGER}", "--cluster.listen-address=")
    pids = [
        start_on("ctl", "receiver", "env", "-C", Path(__file__).parents[2], sys.executable, "-m", __name__),
        start_on("ctl", "alertmanager", "prometheus-alertmanager", *options),
    ]
    config = control.configure("lab", FOLDER / "paging.toml", _alerts(causes, resolve_after_s))
    config.write_text(config.read_text().replace("detect_interval_s = 3600", ""))
    try:
        control.start_server(config, niceness)
        wait_for(
            lambda: len(run_on("ctl", "ss", "-Hltn", "sport = 9080 or sport = 9093").splitlines()) == 2,
            "listening",
        )
        yield
    finally:
        control.start_server(FOLDER / "fabriclens.toml")
        for pid in pids:
            os.kill(pid, signal.SIGTERM)


def received(path):
    """(time of arrival, body)"""
    lines = map(json.loads, RECEIVED.read_text().split("\n")[:-1])
    return [(line["at"], line["body"]) for line in lines if line["path"] == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with RECEIVED.open("a") as file:
            print(json.dumps({"at": time.time(), "path": self.path, "body": body}), file=file)
        self.send_response(200)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(RECEIVER, _Handler).serve_forever()
