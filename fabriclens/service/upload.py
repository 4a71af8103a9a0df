"""Send checked records to a server."""

from collections.abc import Iterable

from fabriclens.client import Client
from fabriclens.model.errors import BadInputError
from fabriclens.recordings.batches import Batch

ROWS_PER_REQUEST = 20_000


def upload(client: Client, batches: Iterable[Batch]) -> list[str]:
    """Returns what an older server skipped."""
    skipped: dict[str, None] = {}
    for batch in batches:
        for first in range(0, batch.table.num_rows, ROWS_PER_REQUEST):
            part = Batch(batch.kind, batch.table.slice(first, ROWS_PER_REQUEST))
            receipt = client.send({batch.kind.name: part.records()})
            if receipt.rejected:
                raise BadInputError(
                    f"the server rejected a {batch.kind.name} record: {receipt.rejected[0].error}"
                )
            skipped |= dict.fromkeys(f"{name}: unknown to the server" for name in receipt.skipped)
    return list(skipped)
