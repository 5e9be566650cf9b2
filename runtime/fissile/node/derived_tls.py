"""TLS from load balancers to an api node that was given no certificate, as its store holds Secrets.

Both ends derive the same key and certificate from the shared secret. The node's one port also takes plain HTTP, as
its users' tools know nothing of that certificate.
"""

import asyncio
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fissile.control.tasks import Background, running
from fissile.role.listening import cannot_listen
from fissile.wire.keys import Keyring

SERVER_NAME = "api.fissile.invalid"
FIRST_BYTE_SECONDS = 60
_HANDSHAKE = b"\x16"  # TLS starts so, and no HTTP method does


def trusting(shared: Keyring) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=_pair(shared)[0].decode())
    return context


def serving(shared: Keyring, private_folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(dir=private_folder) as file:  # `ssl` reads a key from nowhere else
        file.write(b"".join(_pair(shared)))
        file.flush()
        context.load_cert_chain(file.name)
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

    class Handover(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            # A transport would consume the first byte, so the socket is taken from it before it reads.
            with suppress(OSError):
                background.spawn("connection", _serve(transport.get_extra_info("socket").dup(), handler, tls))
            transport.close()

    try:
        try:
            server = await asyncio.get_running_loop().create_server(Handover, host, port)
        except OSError as error:
            raise cannot_listen(error, host, port, option) from None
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
            await asyncio.wait_for(readable.wait(), FIRST_BYTE_SECONDS)
        finally:
            loop.remove_reader(client.fileno())
        starts_tls = client.recv(1, socket.MSG_PEEK) == _HANDSHAKE
        await loop.connect_accepted_socket(handler, client.dup(), ssl=tls if starts_tls else None)


def _pair(shared: Keyring) -> tuple[bytes, bytes]:
    """The certificate and its key, in PEM. An Ed25519 signature has nothing random in it."""
    key = Ed25519PrivateKey.from_private_bytes(shared.derive("api-tls", "").current)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *always)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, None)
    )
    return certificate.public_bytes(Encoding.PEM), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
