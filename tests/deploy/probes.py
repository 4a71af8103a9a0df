"""What the tests run inside a deployment, and what they ask of its server."""

import csv
import time
from contextlib import suppress

from fabriclens.model.errors import UnavailableError
from fabriclens.model.questions.queries import ExportQuery

# Shaped like a trainer's output, with a step that takes 0.25 s.
TRAINER = 'n=0; while sleep 0.25; do echo "step $((n += 1)) loss 2.1 step time 0.25 s"; done'

# Says of each device whether it opens as its library opens it. A stand-in has no driver behind it.
DEVICES = """
import errno, os, sys
for path in sys.argv[1:]:
    try:
        os.close(os.open(path, os.O_RDONLY if path == "/dev/kmsg" else os.O_RDWR))
    except OSError as error:
        if error.errno != errno.ENXIO:
            continue
    print(path)
"""

ENTERS_NETWORK = """
import ctypes, os, sys
print(ctypes.CDLL(None).setns(os.open(sys.argv[1], os.O_RDONLY), 0x40000000) == 0)
"""


def stored(client, kind, **where):
    """Nothing while the server is away."""
    with suppress(UnavailableError):
        rows = csv.DictReader("".join(client.export(kind, ExportQuery())).splitlines())
        if found := [row for row in rows if where.items() <= row.items()]:
            return found
    # Its callers ask again, and each question takes the server's CPU.
    time.sleep(0.4)
    return []
