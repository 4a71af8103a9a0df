"""The process that detects and alerts, as the other servers of its database reach it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fabriclens.client import Client
from fabriclens.model.access import Serial
from fabriclens.model.answers.alerts import (
    Alerts,
    AlertsQuery,
    ResendRequest,
    Resent,
    Silence,
    SilenceRequest,
)
from fabriclens.model.answers.history import History, Restored
from fabriclens.model.errors import BadInputError, DeniedError, UnavailableError
from fabriclens.model.queries import WindowQuery


class DetectorClient:
    def __init__(self, client: Client | None) -> None:
        self._client = client

    def alerts(self, query: AlertsQuery) -> Alerts:
        with self._reached() as client:
            return client.alerts(query)

    def silence(self, request: SilenceRequest) -> Silence:
        with self._reached() as client:
            return client.silence(request)

    def lift_silence(self, silence_id: str) -> Silence:
        with self._reached() as client:
            return client.lift_silence(silence_id)

    def resend(self, request: ResendRequest) -> Resent:
        with self._reached() as client:
            return client.resend(request)

    def was_spent(self, serial: Serial) -> bool:
        with self._reached() as client:
            return client.was_spent(serial)

    def history(self, query: WindowQuery) -> Iterator[History]:
        with self._reached() as client:
            yield from client.history(query)

    def restore(self, history: History) -> Restored:
        with self._reached() as client:
            return client.restore(history)

    @contextmanager
    def _reached(self) -> Iterator[Client]:
        if not self._client:
            raise BadInputError(
                "alerts are kept by the server that detects; ask it, or set serve.detector_url"
            )
        try:
            yield self._client
        except DeniedError as error:
            raise UnavailableError(
                f"the detector refuses this server's first operator token: {error}"
            ) from None
