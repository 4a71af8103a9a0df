"""Any HTTP endpoint, signed as Standard Webhooks says."""

import base64
import hmac

import orjson

from fabriclens.alerts.destinations.base import Destination, Post
from fabriclens.alerts.models import Message
from fabriclens.config.alerts import DestinationConfig

# Bodies should stay under 20 kB.
MAX_LISTED = 50


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class Webhook(Destination):
    gone = frozenset({410})

    def __init__(self, config: DestinationConfig) -> None:
        super().__init__(config)
        try:
            # Several while one replaces another.
            texts = (text.removeprefix("whsec_") for text in self.secret("secret").split())
            self._keys = [base64.b64decode(text, validate=True) for text in texts]
        except ValueError:
            self._keys = []
        if not self._keys or not all(24 <= len(key) <= 64 for key in self._keys):
            raise self.bad(
                "secret must be whsec_ and 24 to 64 bytes in base64; `openssl rand -base64 32` makes them"
            )

    def post(self, message: Message, now: float) -> Post:
        data = message.incident.model_dump(mode="json")
        for listed in ("victims", "devices", "aggressors"):
            data |= {listed: data[listed][:MAX_LISTED], f"{listed}_total": len(data[listed])}
        happened = data["resolved"] or data["last_seen"]
        body = orjson.dumps({"type": f"incident.{message.event}", "timestamp": happened, "data": data})
        signatures = " ".join(signature(key, message.id, int(now), body) for key in self._keys)
        return Post(
            body,
            {"webhook-id": message.id, "webhook-timestamp": str(int(now)), "webhook-signature": signatures},
        )
