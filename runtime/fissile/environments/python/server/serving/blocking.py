"""Serves plain `def` handlers. The thread that reads a request also runs it and writes the reply.

So a call costs no switch between threads, and back-pressure in both directions is the socket's own.

Each function has an owner: a reactor, or its event loop. An owner passes a connection on when the next request on it
belongs to another's function. No owner ever closes an idle connection.
"""

import contextlib
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .. import health, replies
from ..connection import LINGER_SECONDS, READ_SIZE, Connection, Malformed, PeerGone, Request
from ..errors import log_exception
from ..isolation import calls, forks, request_ids

NO_SIGNAL = int(getattr(socket, "MSG_NOSIGNAL", 0))  # The function may have let SIGPIPE end the process.

BlockingHandler = Callable[[Connection, Request], None]


class ConnectionOwner(Protocol):
    def adopt(self, connection: Connection) -> None:
        """Takes the connection over. Any thread may call this."""


def never() -> bool:
    return False


def always() -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Function:
    handler: Callable[[Any, Request], Any]  # Of the kind that its owner runs.
    owner: ConnectionOwner
    may_overlap: Callable[[], bool] = always  # Whether a helper may run it, while the primary thread is busy.


Resolve = Callable[[Connection, Request], Function]


def send(connection: Connection, data: bytes) -> None:
    forks.end_if_child()
    try:
        connection.sock.sendall(data, NO_SIGNAL)
    except OSError as error:
        raise PeerGone(str(error)) from None


def receive(connection: Connection, flags: int = 0) -> None:
    try:
        data = connection.sock.recv(READ_SIZE, flags)
    except BlockingIOError:
        return
    except OSError as error:
        raise PeerGone(str(error)) from None
    connection.feed(data)


def read_body(connection: Connection, request: Request) -> bytes:
    """The next part of the body; empty at its end."""
    while not request.chunks and not request.complete:
        forks.forbid_in_child("read from the caller")
        if connection.needs_continue(request):
            send(connection, replies.CONTINUE)
        receive(connection)
    return request.take_body()


def linger(connection: Connection) -> None:
    """Ends our side, and discards what arrives until the caller has ended its own."""
    sock, deadline = connection.sock, time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_WR)
        while (left := deadline - time.monotonic()) > 0:
            sock.settimeout(left)
            if not sock.recv(READ_SIZE):
                return


def close(connection: Connection, error: Exception | None = None) -> None:
    health.exit_if_descriptors_were_closed()
    if isinstance(error, Malformed) and not (connection.requests and connection.requests[0].reply_started):
        with contextlib.suppress(OSError):
            connection.sock.send(replies.BAD_REQUEST, NO_SIGNAL)
    with contextlib.suppress(OSError):
        connection.sock.shutdown(socket.SHUT_RDWR)  # A child that C code has forked would hold it open.
    connection.sock.close()


def serve(handler: BlockingHandler, connection: Connection, request: Request, is_call: bool) -> bool:
    """Serves the connection's first request, and tells whether another may follow."""
    request_ids.current.set(request)
    try:
        if is_call:
            calls.begin(request)
        try:
            handler(connection, request)
        finally:
            if is_call:
                calls.end(request, was_blocking=True)
    except PeerGone:
        raise
    except BaseException as error:  # `sys.exit()` in one call must not end the others.
        log_exception(error, request.id)
        send(connection, replies.failure(request))
    finally:
        request_ids.current.set(None)
    if not request.keep_alive:
        if request.may_send_more:
            linger(connection)
        return False
    while not request.complete:
        read_body(connection, request)
    connection.requests.popleft()
    return True
