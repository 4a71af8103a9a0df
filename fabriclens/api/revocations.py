"""The links that have been used and the sessions that have been ended, until each would have expired."""

import json
import logging
import os
import threading
import time
from pathlib import Path

from fabriclens.model.access import Serial

log = logging.getLogger(__name__)


class Revocations:
    def __init__(self, file: Path | None = None) -> None:
        self._file, self._lock = file, threading.Lock()
        self._until: dict[str, float] = json.loads(file.read_text()) if file and file.exists() else {}

    def was_spent(self, asked: Serial) -> bool:
        """Before this call, which may spend it."""
        with self._lock:
            if asked.serial in self._until:
                return True
            if asked.spend_until is not None:
                now = time.time()
                self._until = {serial: end for serial, end in self._until.items() if end > now}
                self._until[asked.serial] = asked.spend_until
                if self._file:
                    self._save(self._file)
            return False

    def _save(self, file: Path) -> None:
        draft = file.with_suffix(".new")
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as opened:
                json.dump(self._until, opened)
                opened.flush()
                os.fsync(opened.fileno())
            draft.replace(file)
        except OSError as error:
            # On a full disk, operators must still be able to sign in.
            log.warning("%s cannot be written (%s); a restart would forget sign-outs", file, error.strerror)
