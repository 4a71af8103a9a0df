"""Run the API and the detection loop until told to stop."""

import ipaddress
import logging
import signal
import socket
import threading
from contextlib import closing, suppress

import uvicorn

from fabriclens.api.app import create_app
from fabriclens.config import ServeConfig
from fabriclens.model.errors import UnavailableError
from fabriclens.service.lens import Lens

log = logging.getLogger(__name__)


def serve(config: ServeConfig) -> None:
    with closing(Lens.open(config.data, create=True)) as lens, _listen(config.host, config.port) as listener:
        address, port = listener.getsockname()[:2]
        log.info(
            "serving %s on http://%s:%d", config.data, f"[{address}]" if ":" in address else address, port
        )
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("there is no authentication: anyone who can reach this address can read and write")
        stop = threading.Event()
        detector = threading.Thread(target=lens.episodes.detect_until, args=(stop, config.detect_interval_s))
        detector.start()
        # Uvicorn raises the signal again after its own shutdown; the database must still be closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                # Agents keep their connection open between polls.
                settings = uvicorn.Config(create_app(lens), log_level="warning", timeout_keep_alive=75)
                uvicorn.Server(settings).run([listener])
        finally:
            stop.set()
            detector.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise UnavailableError(f"cannot listen on {host}:{port}: {error.strerror}") from None
