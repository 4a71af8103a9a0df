"""How a client proves who it is, and checks who the server is."""

import ssl
from collections.abc import Generator

import httpx

from fabriclens.model.access import MUNGE_PAYLOAD, MUNGE_TIMEOUT_S, Credentials, is_loopback
from fabriclens.model.errors import BadInputError, DeniedError, UnavailableError, UnknownCallerError
from fabriclens.subprocesses import run_program


def require_privacy(url: httpx.URL, plain_http: bool) -> None:
    if url.scheme != "https" and not is_loopback(url.host) and not plain_http:
        raise DeniedError(
            f"credentials would cross the network to {url.host} in the clear; use https://, or set "
            "plain_http = true in the config if that network is private"
        )


class CredentialAuth(httpx.Auth):
    def __init__(self, credentials: Credentials) -> None:
        self._token, self._socket = credentials.token.strip(), credentials.munge_socket
        self._plain_http = credentials.plain_http
        if not (self._token.isascii() and self._token.isprintable()):
            raise BadInputError("a token must be one line of plain ASCII")

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._token:
            require_privacy(request.url, self._plain_http)
            request.headers["Authorization"] = f"Bearer {self._token}"
        response = yield request
        offered = response.headers.get("WWW-Authenticate", "")
        if response.status_code == 401 and not self._token and "Munge" in offered:
            require_privacy(request.url, self._plain_http)
            request.headers["Authorization"] = f"Munge {self._munge()}"
            yield request

    def _munge(self) -> str:
        command = ["munge", f"--string={MUNGE_PAYLOAD}", *([f"--socket={self._socket}"] * bool(self._socket))]
        try:
            return run_program(command, MUNGE_TIMEOUT_S).strip()
        except UnavailableError as error:
            raise UnknownCallerError(
                f"the server needs credentials, and MUNGE gave none ({error}); run this on the cluster, "
                "or set $FABRICLENS_TOKEN"
            ) from None


def trust(credentials: Credentials) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=credentials.ca_file) if credentials.ca_file else True
    except OSError as error:
        raise BadInputError(f"ca_file: {credentials.ca_file} cannot be used: {error.strerror}") from None
