"""TLS and plain HTTP on one port, for the management API of a node that was given no certificate.

It speaks TLS to other nodes and to the CLI, with certificates derived from the secret and from the token. It takes
plain HTTP too, for this machine's own clients and for tools that know nothing of those certificates.
"""

import asyncio
import functools
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from fissile.auth.certificates import Identity
from fissile.base.tasks import Background, running
from fissile.http.server.tls import HANDSHAKE
from fissile.http.web import listen_errors

FIRST_BYTE_SECONDS = 60


def server_tls(private_folder: Path, *identities: Identity) -> ssl.SSLContext:
    """Each client gets the one that it names, which is made when it is first asked for."""
    made = functools.cache(lambda identity: identity.server_context(private_folder))

    def choose(session: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        session.context = made(next((each for each in identities if each.name == name), identities[0]))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.sni_callback = ssl.TLSVersion.TLSv1_3, choose
    return context


@asynccontextmanager
async def listening_for_both(
    app: web.Application, host: str | None, port: int, *, option: str, tls: ssl.SSLContext
) -> AsyncIterator[int]:
    """As `listening`, with TLS for the clients that start it."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    assert runner.server
    background, handler = Background(), runner.server

    class TakeSocket(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            # A transport would consume the first byte, so the socket is taken from it before it reads.
            with suppress(OSError):
                background.spawn("connection", _serve(transport.get_extra_info("socket").dup(), handler, tls))
            transport.close()

    try:
        with listen_errors(host, port, option):
            server = await asyncio.get_running_loop().create_server(TakeSocket, host, port)
        try:
            async with running({"connections": background.run()}):
                yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
    finally:
        await runner.cleanup()


async def _serve(client: socket.socket, handler: Callable[[], asyncio.BaseProtocol], tls: ssl.SSLContext) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    with client, suppress(OSError):
        loop.add_reader(client.fileno(), readable.set)
        try:
            async with asyncio.timeout(FIRST_BYTE_SECONDS):
                await readable.wait()
        finally:
            loop.remove_reader(client.fileno())
        starts_tls = client.recv(1, socket.MSG_PEEK) == HANDSHAKE
        await loop.connect_accepted_socket(handler, client.dup(), ssl=tls if starts_tls else None)
