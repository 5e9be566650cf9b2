"""Where `async def` handlers and ASGI applications run: one event loop, and no thread for a connection."""

import asyncio
import contextlib
import contextvars
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import uvloop

from . import marks, replies
from .blocking import Home, Resolve, close
from .connection import LINGER_SECONDS, READ_SIZE, Connection, PeerGone, Request
from .errors import log_exception

T = TypeVar("T")


class Channel:
    """A connection while the loop owns it. It reads ahead by one read at most, which bounds memory."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.gone: PeerGone | None = None
        self._loop = asyncio.get_running_loop()
        self._fd = connection.sock.fileno()
        self._waiters: list[asyncio.Future[None]] = []
        self._reading = False
        self._writing = asyncio.Lock()
        connection.sock.setblocking(False)

    async def changed(self, read: bool = True) -> None:
        """Waits for more bytes or for `wake`. The caller checks its own condition again."""
        if self.gone:
            raise self.gone
        if read and not self._reading:
            self._reading = True
            self._loop.add_reader(self._fd, self._read)
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        await waiter

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def read_body(self, request: Request) -> bytes:
        """The next part of the body; empty at its end."""
        while not request.chunks and not request.complete:
            if self.connection.owes_continue(request):
                await self.send(replies.CONTINUE)
            else:
                await self.changed()
        return request.take_body()

    async def send(self, data: bytes) -> None:
        try:
            async with self._writing:
                await self._loop.sock_sendall(self.connection.sock, data)
        except OSError as error:
            self.gone = PeerGone(str(error))
            self.wake()
            raise self.gone from None

    async def linger(self) -> None:
        """As `blocking.linger`."""
        self._end()
        with contextlib.suppress(OSError):
            self.connection.sock.shutdown(socket.SHUT_WR)
            async with asyncio.timeout(LINGER_SECONDS):
                while await self._loop.sock_recv(self.connection.sock, READ_SIZE):
                    pass

    def release(self) -> None:
        self._end()
        self.connection.sock.setblocking(True)

    def _end(self) -> None:
        self._stop_reading()
        self.gone = self.gone or PeerGone("the call is over")
        self.wake()

    def _read(self) -> None:
        if not self._waiters:
            self._stop_reading()
            return
        try:
            self.connection.feed(self.connection.sock.recv(READ_SIZE))
        except BlockingIOError:
            return
        except OSError as error:
            self.gone = error if isinstance(error, PeerGone) else PeerGone(str(error))
            self._stop_reading()
        self.wake()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._fd)


AsyncHandler = Callable[[Channel, Request], Awaitable[None]]


class EventLoop:
    def __init__(self, resolve: Resolve, run_on: Callable[[Callable[[], None]], object]) -> None:
        """`run_on` gives the loop a thread for good."""
        self._resolve = resolve
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = uvloop.new_event_loop()
        run_on(self._loop.run_forever)

    def adopt(self, connection: Connection) -> None:
        self._loop.call_soon_threadsafe(self._start, connection, context=contextvars.Context())

    def wait_for(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        """Runs a coroutine on the loop, from another thread and in that thread's context."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(timeout)

    def _start(self, connection: Connection) -> None:
        task = self._loop.create_task(self._own(connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _own(self, connection: Connection) -> None:
        channel = Channel(connection)
        owner, error = None, None
        try:
            owner = await self._serve(channel)
        except PeerGone as gone:
            error = gone
        finally:
            channel.release()
            if owner is None:
                close(connection, error)
            else:
                owner.adopt(connection)

    async def _serve(self, channel: Channel) -> Home | None:
        connection = channel.connection
        while True:
            while not connection.requests:
                await channel.changed()
            request = connection.requests[0]
            function = self._resolve(connection, request)
            if function.home is not self:
                return function.home
            # A task of its own, so that context variables do not pass from one call to the next.
            await self._loop.create_task(_call(function.handler, channel, request))
            if not request.keep_alive:
                if request.may_send_more:
                    await channel.linger()
                return None
            while not request.complete:
                await channel.read_body(request)
            connection.requests.popleft()


async def _call(handler: AsyncHandler, channel: Channel, request: Request) -> None:
    marks.current.set(request)
    try:
        await handler(channel, request)
    except PeerGone:
        raise
    except BaseException as error:  # `sys.exit()` in one call must not end the others.
        if channel.gone and request.answered:
            raise channel.gone from None  # Frameworks wrap the hang-up in exceptions of their own.
        log_exception(error, request.id)
        await channel.send(replies.failure(request))
