"""TLS to a switch whose certificate cannot be checked.

gRPC for Python always checks, and pinning cannot stand in: SONiC's own certificate is new at each start and
expires after an hour. So gRPC talks to a socket of this process, which passes the bytes on over TLS.
"""

import asyncio
import os
import secrets
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

_CHUNK_BYTES = 1 << 16
_PEER = struct.Struct("3i")  # process, user and group


def unverified_context(certificate_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if certificate_file:
        context.load_cert_chain(certificate_file, key_file, password="")
    return context


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()


@asynccontextmanager
async def relayed(host: str, port: int, context: ssl.SSLContext, timeout_s: float) -> AsyncIterator[str]:
    """Gives a target for gRPC, which is good for one connection."""
    from_switch, to_switch = await asyncio.wait_for(
        asyncio.open_connection(host, port, ssl=context), timeout_s
    )
    copies: list[asyncio.Task[None]] = []

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        # Any local user can reach an abstract socket, and would borrow our client certificate.
        if copies or _PEER.unpack(peer)[0] != os.getpid():
            writer.close()
        else:
            copies.extend(map(asyncio.create_task, (_copy(reader, to_switch), _copy(from_switch, writer))))

    name, server = f"fabriclens-{secrets.token_hex(8)}", None
    try:
        server = await asyncio.start_unix_server(accept, f"\0{name}")
        yield f"unix-abstract:{name}"
    finally:
        if server:
            server.close()
        to_switch.transport.abort()
        for copy in copies:
            copy.cancel()
        await asyncio.gather(*copies, return_exceptions=True)
