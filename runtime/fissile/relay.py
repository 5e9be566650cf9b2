"""`python -m fissile.relay HOST:PORT...`: an HTTP CONNECT proxy to those addresses alone.

Permission to forward ports opens every port of a pod, past its network policies. So a tenant's deployers get it for
this pod, which has no other port, no key and no token. Every install runs it, so it imports no asyncio and no `re`.
"""

import signal
import socket
import sys
import threading
from collections.abc import Collection
from contextlib import suppress

from fissile.model.relay import PORT

MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 1024
HEAD_SECONDS = 10  # of silence, before the request is whole
CONNECT_SECONDS = 5
LINGER_SECONDS = 5  # for the client to close, once the service has
_BLOCK = 64 * 1024


def serve(listener: socket.socket, allowed: Collection[bytes]) -> None:
    """Until `listener` fails. The connections that are open then go on, and the process with them."""
    slots = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def handle(client: socket.socket) -> None:
        with suppress(OSError), client:
            _relay(client, allowed)
        slots.release()

    while True:
        slots.acquire()  # the rest wait in the listener's backlog
        threading.Thread(target=handle, args=(listener.accept()[0],)).start()


def _relay(client: socket.socket, allowed: Collection[bytes]) -> None:
    words = _read_head(client).split(b" ", 2)
    if len(words) != 3 or words[0] != b"CONNECT":
        return _respond(client, "400 Only CONNECT is served")
    if words[1] not in allowed:
        return _respond(client, "403 It is not among the relay's addresses")
    host, _, port = words[1].rpartition(b":")
    try:
        # As bytes, the name needs no IDNA tables.
        service = socket.create_connection((host, int(port)), CONNECT_SECONDS)  # type: ignore[arg-type]
    except OSError as error:
        return _respond(client, f"502 {error.strerror or error}")
    with service:
        for end in (client, service):
            end.settimeout(None)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _respond(client, "200 OK")
        sending = threading.Thread(target=_pass_on_or_drop, args=(client, service))
        sending.start()
        _copy(service, client)
        sending.join(LINGER_SECONDS)
        for end in (client, service):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        return sending.join()


def _read_head(client: socket.socket) -> bytes:
    """Empty unless it is whole. It is read by the byte, as what follows belongs to the service."""
    client.settimeout(HEAD_SECONDS)
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if len(head) == MAX_HEAD_BYTES or not (byte := client.recv(1)):
            return b""
        head += byte
    return head


def _respond(client: socket.socket, status: str) -> None:
    client.sendall(f"HTTP/1.1 {status}\r\n\r\n".encode())


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while block := source.recv(_BLOCK):
            sink.sendall(block)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _pass_on_or_drop(client: socket.socket, service: socket.socket) -> None:
    """A service may refuse an upload and hang up. Were the client reset at once, the kubelet could lose the reply."""
    _copy(client, service)
    with suppress(OSError):
        while client.recv(_BLOCK):
            pass


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", PORT), family=family, dualstack_ipv6=both) as listener:
        serve(listener, {address.encode() for address in sys.argv[1:]})


if __name__ == "__main__":
    main()
