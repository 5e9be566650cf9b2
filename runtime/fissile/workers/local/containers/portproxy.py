"""A program that keeps a container's port from the machine's other users: `portproxy.py PORT SOCKET READY`.

Any of them can reach a published port, and the container's address on the engine's bridge too. So this runs in a
container of its own, whose network the worker's container then joins. It closes that network to connections from
outside, makes the file READY, and serves PORT at the Unix socket SOCKET, in a folder that only the node can enter.

It runs under the node's Python, with the standard library alone.
"""

import asyncio
import errno
import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

LAST_SERVER_PORT = 32767  # the container's own connections start from the ports above
_BLOCK = 256 * 1024
# From linux/rtnetlink.h and linux/fib_rules.h.
_NEW_RULE, _REQUEST_ACK_CREATE, _PROHIBIT, _IP_PROTO, _SOURCE_PORTS = 32, 0x405, 8, 22, 23


def close_network(port: int) -> None:
    """As `ip rule add ipproto tcp sport FIRST-LAST prohibit`. Loopback is routed by an earlier rule, and stays open."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        for family in (socket.AF_INET, socket.AF_INET6):
            for first, last in [(1, LAST_SERVER_PORT)] + [(port, port)] * (port > LAST_SERVER_PORT):
                rule = struct.pack("=B6xB4x", family, _PROHIBIT)
                rule += struct.pack("=HHB3x", 5, _IP_PROTO, socket.IPPROTO_TCP)
                rule += struct.pack("=HHHH", 8, _SOURCE_PORTS, first, last)
                kernel.send(struct.pack("=IHH8x", 16 + len(rule), _NEW_RULE, _REQUEST_ACK_CREATE) + rule)
                failure = -struct.unpack_from("=i", kernel.recv(4096), 16)[0]
                if failure and (family, failure) != (socket.AF_INET6, errno.EAFNOSUPPORT):
                    sys.exit(f"cannot close the container's port: Linux takes no routing rule ({os.strerror(failure)})")


async def serve(port: int, path: Path) -> None:
    """The socket appears once the container listens."""

    async def relay(from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter) -> None:
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            to_node.transport.abort()
            return
        sending = asyncio.create_task(_copy(from_node, to_server))
        await _copy(from_server, to_node)
        sending.cancel()
        to_server.transport.abort()
        to_node.close()

    while True:
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", port)).close()
            break
        await asyncio.sleep(0.02)
    await (await asyncio.start_unix_server(relay, path, backlog=4096)).serve_forever()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_BLOCK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()


if __name__ == "__main__":
    os.umask(0)  # the node may be another user
    close_network(int(sys.argv[1]))
    Path(sys.argv[3]).touch()
    asyncio.run(serve(int(sys.argv[1]), Path(sys.argv[2])))
