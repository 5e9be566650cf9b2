"""Socket addresses, connecting with a timeout, and TCP keepalive."""

import asyncio
import contextlib
import socket
import ssl

Address = str | tuple[str, int]
"""A Unix socket's path, or a host and port."""
ClientTls = tuple[ssl.SSLContext, str]
"""A context, and the peer's name as its certificate has it."""

CONNECT_SECONDS = 5
"""A lost node refuses nothing, so a connect needs a timeout of its own."""
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


async def connect(protocol: asyncio.Protocol, address: Address, seconds: float, tls: ClientTls | None = None) -> None:
    """Raises OSError."""
    loop = asyncio.get_running_loop()
    context, server_name = tls or (None, None)
    try:
        async with asyncio.timeout(seconds):
            if isinstance(address, str):
                await loop.create_unix_connection(lambda: protocol, address)
            else:
                await loop.create_connection(lambda: protocol, *address, ssl=context, server_hostname=server_name)
    except TimeoutError:
        raise TimeoutError(f"no connection in {seconds} s") from None


def enable_keepalive(sock: socket.socket) -> None:
    """Finds, within a minute, a peer whose machine vanished. Its quiet stream would hold a slot for ever."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE_OPTIONS.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
