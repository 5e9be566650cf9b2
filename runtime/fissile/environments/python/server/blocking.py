"""Where plain `def` handlers run. The thread that reads a request also runs it and writes the reply.

So a call costs no switch between threads, and back-pressure in both directions is the socket's own.

Each function has a home. A home owns its connections, and passes one on when the next request on it belongs to
a function that lives elsewhere. No home ever closes an idle connection.
"""

import contextlib
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from . import replies
from .connection import READ_SIZE, Connection, Malformed, PeerGone, Request
from .errors import log_exception

BlockingHandler = Callable[[Connection, Request], None]


class Home(Protocol):
    def adopt(self, connection: Connection) -> None:
        """Takes the connection over. Any thread may call this."""


@dataclass(frozen=True, slots=True)
class Function:
    handler: Callable[[Any, Request], Any]  # Of the kind that its home runs.
    home: Home


Resolve = Callable[[Connection, Request], Function]


def send(connection: Connection, data: bytes) -> None:
    try:
        connection.sock.sendall(data)
    except OSError as error:
        raise PeerGone(str(error)) from None


def receive(connection: Connection) -> None:
    try:
        data = connection.sock.recv(READ_SIZE)
    except OSError as error:
        raise PeerGone(str(error)) from None
    connection.feed(data)


def read_body(connection: Connection, request: Request) -> bytes:
    """The next part of the body; empty at its end."""
    while not request.chunks and not request.complete:
        if connection.owes_continue(request):
            send(connection, replies.CONTINUE)
        receive(connection)
    return request.take_body()


def close(connection: Connection, error: Exception | None = None) -> None:
    if isinstance(error, Malformed) and not (connection.requests and connection.requests[0].answered):
        with contextlib.suppress(OSError):
            connection.sock.send(replies.BAD_REQUEST)
    connection.sock.close()


def _serve(home: Home, resolve: Resolve, connection: Connection) -> Home | None:
    """Serves the requests that have arrived, and returns who owns the connection next; None once it is closed."""
    requests = connection.requests
    while requests:
        request = requests[0]
        function = resolve(connection, request)
        if function.home is not home:
            return function.home
        try:
            function.handler(connection, request)
        except PeerGone:
            raise
        except BaseException as error:  # `sys.exit()` in one call must not end the others.
            log_exception(error)
            send(connection, replies.failure(request))
        if not request.keep_alive:
            return None
        while not request.complete:
            read_body(connection, request)
        requests.popleft()
    return home


class Threads:
    """A thread for each connection."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve

    def adopt(self, connection: Connection) -> None:
        threading.Thread(target=self._run, args=(connection,), name="call", daemon=True).start()

    def _run(self, connection: Connection) -> None:
        try:
            while (owner := _serve(self, self._resolve, connection)) is self:
                receive(connection)
        except PeerGone as error:
            close(connection, error)
            return
        if owner is None:
            close(connection)
        else:
            owner.adopt(connection)


class MainThread:
    """One call at a time, on the thread that imported the code, which is what `signal` and `sqlite3` ask for."""

    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve
        self._jobs: deque[Callable[[], object]] = deque()
        self._bell, self._ringer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        self._ringer.send(b"!")

    def adopt(self, connection: Connection) -> None:
        def register() -> None:
            self._selector.register(connection.sock, selectors.EVENT_READ, connection)
            if connection.requests:
                self._attend(connection)

        self.submit(register)

    def run(self) -> NoReturn:
        while True:
            for key, _ in self._selector.select():
                if key.data is not None:
                    self._attend(key.data)
                else:
                    self._bell.recv(1)
                    self._jobs.popleft()()

    def _attend(self, connection: Connection) -> None:
        error = None
        try:
            if not connection.requests:
                receive(connection)
            owner = _serve(self, self._resolve, connection)
        except PeerGone as gone:
            owner, error = None, gone
        if owner is self:
            return
        self._selector.unregister(connection.sock)
        if owner is None:
            close(connection, error)
        else:
            owner.adopt(connection)
