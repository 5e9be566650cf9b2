"""An HTTP/1.1 server that hands each request to a plain function, with no task or future in between."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable

from fissile.base.aio import Signal
from fissile.base.tasks import Background
from fissile.http.channel import WriteBatch
from fissile.http.limits import Limits
from fissile.http.server.connection import ServerConnection
from fissile.http.server.request import Request
from fissile.http.server.timeouts import ConnectionTimeouts
from fissile.http.server.tls import Tls
from fissile.http.sockets import enable_keepalive

BACKLOG = 4096
ACCEPTS_PER_TURN = 256


def _keep_freed_memory() -> None:
    """glibc gives freed memory back at once, so each large body would fault its pages in anew.

    Once it has freed a block of this size it keeps up to twice as much; see mallopt(3).
    """
    bytes(2 * 1024**2)


class Server:
    """An HTTP/1.1 server. Make it on the running loop. If `handler` raises, that is logged and the client gets 500.

    `idle_close_response` is sent as an idle connection is closed, for a client whose next request is on its way.
    With `tls`, a handshake may take as long as a request's head.
    """

    def __init__(
        self,
        handler: Callable[[Request], None],
        limits: Limits | None = None,
        *,
        idle_close_response: bytes = b"",
        allows_half_close: bool = True,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        _keep_freed_memory()
        self.handler = handler
        self.limits = limits or Limits()
        self.idle_close_response = idle_close_response
        self.allows_half_close = allows_half_close
        self.tls = tls
        self.loop = asyncio.get_running_loop()
        self.batch = WriteBatch(self.loop)
        self.connections: set[ServerConnection] = set()
        self.draining = self.closed = False
        self._listeners: list[asyncio.Server] = []
        self._sockets: list[socket.socket] = []
        self._timeouts: dict[ServerConnection, ConnectionTimeouts] = {}
        self._background = Background()
        self._emptied = Signal()
        self._sweeper = self.loop.call_later(self.limits.sweep_seconds, self._sweep)

    async def listen(self, host: str | None, port: int, *, reuse_port: bool = False) -> int:
        """Returns the port, which is chosen if 0 is given. Raises OSError if it is taken."""
        listener = await self.loop.create_server(self._accept, host, port, backlog=BACKLOG, reuse_port=reuse_port)
        self._listeners.append(listener)
        for sock in listener.sockets:
            enable_keepalive(sock)  # accepted sockets inherit it
            self._sockets.append(sock.dup())
            self._sockets[-1].setblocking(False)
        return int(listener.sockets[0].getsockname()[1])

    def begin_draining(self) -> None:
        """Goes on accepting, but closes each connection after its next response, which says so.

        A client in steady use is then gone before `drain` closes idle connections under its next request.
        """
        self.draining = True

    async def drain(self, timeout: float) -> None:
        """Stops accepting and lets open requests finish. After `timeout`, it cuts what remains, tunnels included."""
        self._stop_accepting()
        for connection in list(self.connections):
            if connection.request is None and not connection.unread and not connection.closing:
                connection.close_idle()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._emptied.wait_for(lambda: not self.connections)
        finally:
            self.close()

    def close(self) -> None:
        """Stops at once."""
        self._stop_accepting()
        self.closed = True
        self._sweeper.cancel()
        self.batch.flush()
        for connection in list(self.connections):
            connection.transport.abort()

    def forget(self, connection: ServerConnection) -> None:
        self.connections.discard(connection)
        self._timeouts.pop(connection, None)
        if not self.connections:
            self._emptied.notify()

    def _accept(self) -> asyncio.Protocol:
        # libuv accepts one connection for each turn of the loop. Under load a turn is long, and the last of a
        # few hundred new clients would wait for seconds. So each accept takes the rest of the queue with it.
        for listener in self._sockets:
            with contextlib.suppress(OSError):
                for _ in range(ACCEPTS_PER_TURN):
                    self._background.spawn("adopt a connection", self._adopt(listener.accept()[0]))
        return self._protocol()

    def _protocol(self) -> asyncio.Protocol:
        return Tls(ServerConnection(self), self.tls, self.limits.head_seconds) if self.tls else ServerConnection(self)

    async def _adopt(self, sock: socket.socket) -> None:
        try:
            await self.loop.connect_accepted_socket(self._protocol, sock)
        except OSError:
            sock.close()

    def _stop_accepting(self) -> None:
        self.draining = True
        while self._sockets:
            self._sockets.pop().close()
        while self._listeners:
            self._listeners.pop().close()

    def _sweep(self) -> None:
        self._sweeper = self.loop.call_later(self.limits.sweep_seconds, self._sweep)
        now = self.loop.time()
        for connection in list(self.connections):
            if connection not in self._timeouts:
                self._timeouts[connection] = ConnectionTimeouts(connection)
            self._timeouts[connection].check(now)
