"""Run the API and the background work until told to stop."""

import ipaddress
import logging
import signal
import socket
from contextlib import closing, suppress

import uvicorn
from fastapi import FastAPI

from fabriclens.api.app import create_app
from fabriclens.config import ServeConfig
from fabriclens.config.alerts import AlertsConfig
from fabriclens.model.errors import UnavailableError
from fabriclens.service.background import working
from fabriclens.service.lens import Lens

log = logging.getLogger(__name__)


def serve(config: ServeConfig, alerts: AlertsConfig | None = None) -> None:
    with closing(Lens.open(config.data, create=True)) as lens, listen(config.host, config.port) as listener:
        alerts = alerts or AlertsConfig()
        alerts = alerts.model_copy(
            update={"dashboard_url": alerts.dashboard_url or url_of(listener, for_others=True)}
        )
        with working(lens, config.detect_interval_s, alerts):
            app = create_app(lens, alerts)
            log.info("serving %s on %s", config.data, url_of(listener))
            if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
                log.warning(
                    "there is no authentication: anyone who can reach this address can read and write"
                )
            answer_on(listener, app)


def answer_on(listener: socket.socket, app: FastAPI) -> None:
    # Uvicorn raises the signal again after its own shutdown; the database must still be closed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        # Agents keep their connection open between polls.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])


def url_of(listener: socket.socket, *, for_others: bool = False) -> str:
    address, port = listener.getsockname()[:2]
    if for_others and ipaddress.ip_address(address).is_unspecified:
        address = socket.gethostname()
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise UnavailableError(f"cannot listen on {host}:{port}: {error.strerror}") from None
