"""An HTTP/1.1 server that hands each request to a plain function, with no task or future in between."""

import asyncio
import contextlib
import socket
from collections.abc import Iterable

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background
from fissile.http.server.connection import ServerConnection
from fissile.http.server.state import ServerState
from fissile.http.server.timeouts import ConnectionTimeouts
from fissile.http.server.tls import Tls
from fissile.http.sockets import enable_keepalive

BACKLOG = 4096
ACCEPTS_PER_TURN = 256
IDLE_GRACE, FIRST_REQUEST_GRACE = 1, 3  # seconds
_POLL_SECONDS = 0.02


class Server(ServerState[ServerConnection]):
    """Accepts connections, applies their timeouts, and drains them. ServerState lists its arguments."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # glibc gives freed memory back at once, so each large body would fault its pages in anew.
        # Once it has freed a block of this size it keeps up to twice as much; see mallopt(3).
        bytes(2 * 1024**2)
        self._listeners: list[asyncio.Server] = []
        self._sockets: list[socket.socket] = []
        self._timeouts: dict[ServerConnection, ConnectionTimeouts] = {}
        self._background = Background()
        self._sweeper = self.loop.call_later(self.limits.sweep_seconds, self._sweep)

    async def listen(self, host: str | None, port: int, *, reuse_port: bool = False) -> int:
        """Returns the port, which is chosen if 0 is given. Raises OSError if it is taken."""
        listener = await self.loop.create_server(self._accept, host, port, backlog=BACKLOG, reuse_port=reuse_port)
        self._add(listener)
        return int(listener.sockets[0].getsockname()[1])

    async def listen_on(self, sock: socket.socket) -> None:
        """Takes over a socket that is bound already."""
        self._add(await self.loop.create_server(self._accept, sock=sock, backlog=BACKLOG))

    def _add(self, listener: asyncio.Server) -> None:
        self._listeners.append(listener)
        for sock in listener.sockets:
            enable_keepalive(sock)  # accepted sockets inherit it
            self._sockets.append(sock.dup())
            self._sockets[-1].setblocking(False)

    def begin_draining(self) -> None:
        """Goes on accepting, but closes each connection after its next response, which says so.

        A client in steady use is then gone before `drain` closes idle connections under its next request.
        """
        self.draining = True

    async def drain(self, timeout: float) -> None:
        """Stops accepting and lets open requests finish. After `timeout`, it cuts what remains, tunnels included."""
        self._stop_accepting()
        _close_idle(self.connections)
        try:
            async with move_on_after(timeout):
                await self.emptied.wait_for(lambda: not self.connections)
        finally:
            self.close()

    async def hand_over(self, timeout: float) -> None:
        """As `drain`, where the listening sockets outlive this process. It takes up to twice the `timeout`.

        Callers wait in the kernel's queue from when this stops accepting until its successor starts. So it accepts
        for as long as the calls that are open now last, and only those that came since are left to wait for.
        """
        self.begin_draining()
        await self._finish(set(self.connections), timeout)
        self._stop_accepting()
        await asyncio.sleep(_POLL_SECONDS)  # the last ones that were accepted are not connections yet
        await self._finish(set(self.connections), timeout)
        self.close()

    async def _finish(self, connections: set[ServerConnection], timeout: float) -> None:
        """A request may be on its way on an idle connection, and would be lost if that were closed at once."""
        began = self.loop.time()
        while (connections := connections & self.connections) and (waited := self.loop.time() - began) < timeout:
            _close_idle(one for one in connections if waited > (IDLE_GRACE if one.served else FIRST_REQUEST_GRACE))
            await asyncio.sleep(_POLL_SECONDS)
        for connection in connections:
            connection.transport.abort()

    def close(self) -> None:
        """Stops at once."""
        self._stop_accepting()
        self.closed = True
        self._sweeper.cancel()
        self.batch.flush()
        for connection in list(self.connections):
            connection.transport.abort()

    def _accept(self) -> asyncio.Protocol:
        # libuv accepts one connection for each turn of the loop. Under load a turn is long, and the last of a
        # few hundred new clients would wait for seconds. So each accept takes the rest of the queue with it.
        for listener in self._sockets:
            with contextlib.suppress(OSError):
                for _ in range(ACCEPTS_PER_TURN):
                    self._background.spawn("adopt a connection", self.adopt(listener.accept()[0]))
        return self._protocol()

    def _protocol(self) -> asyncio.Protocol:
        return Tls(ServerConnection(self), self.tls, self.limits.head_seconds) if self.tls else ServerConnection(self)

    async def adopt(self, sock: socket.socket) -> None:
        """Serves a connection that has been accepted already."""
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
        self._timeouts = {one: self._timeouts.get(one) or ConnectionTimeouts(one) for one in self.connections}
        for timeouts in self._timeouts.values():
            timeouts.check(now)


def _close_idle(connections: Iterable[ServerConnection]) -> None:
    for connection in list(connections):
        if connection.request is None and not connection.unread and not connection.closing:
            connection.close_idle()
