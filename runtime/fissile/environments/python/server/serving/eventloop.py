"""Serves `async def` handlers and ASGI applications on a reactor's event loop.

Each call is one task, and a connection has none. So code that awaits or cancels `all_tasks()` meets nothing of ours.
"""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from .. import replies
from ..connection import LINGER_SECONDS, READ_SIZE, Connection, PeerGone, Request
from ..errors import log_exception
from ..isolation import calls, forks, loops, request_ids
from .blocking import NO_SIGNAL, Resolve, close
from .threads import Reactor


class EventLoop:
    def __init__(self, resolve: Resolve, reactor: Reactor, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.resolve = resolve
        self.loop = reactor.ensure_loop(loop)
        self._reactor = reactor
        self._tasks: dict[asyncio.Task[None], Callable[[], None]] = {}
        self._has_anyio = False

    def adopt(self, connection: Connection) -> None:
        self.loop.call_soon_threadsafe(Channel(connection, self).advance)

    def start(self, work: Coroutine[Any, Any, None], on_done: Callable[[], None]) -> None:
        """Starts a call's task in its own context, so that context variables do not pass from one call to the next."""
        if not self._has_anyio:
            self._has_anyio = loops.keep_anyio_threads(self.loop)
        task = self._reactor.new_context().run(self.loop.create_task, work)
        self._tasks[task] = on_done
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        loops.repair(self.loop)
        self._tasks.pop(task)()

    def submit(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        """Runs a coroutine on the loop, from a thread of another reactor."""
        return self._reactor.new_context().run(asyncio.run_coroutine_threadsafe, work, self.loop)


class Channel:
    """A connection while the loop owns it. It reads ahead by one read at most, which bounds memory."""

    def __init__(self, connection: Connection, owner: EventLoop) -> None:
        self.connection = connection
        self.gone: PeerGone | None = None
        self._owner = owner
        self._loop = owner.loop
        self._fd = connection.sock.fileno()
        self._request: Request | None = None  # The one whose reply is not over.
        self._finished: Request | None = None
        self._on_disconnect: Callable[[], object] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._reading = False
        self._writing = asyncio.Lock()
        connection.sock.setblocking(False)

    # For a call.

    async def changed(self, read: bool = True) -> None:
        """Waits for more bytes or for `wake`. The caller checks its own condition again."""
        forks.forbid_in_child("read from the caller")
        if self.gone:
            raise self.gone
        if read:
            self._start_reading()
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        await waiter

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def on_disconnect(self, callback: Callable[[], object]) -> None:
        """Calls it if the caller leaves before the reply is over."""
        self._on_disconnect = callback
        if self.gone:
            self._loop.call_soon(self._notify_disconnect)

    async def read_body(self, request: Request) -> bytes:
        """The next part of the body; empty at its end."""
        while not request.chunks and not request.complete:
            if self.connection.needs_continue(request):
                await self.send(replies.CONTINUE)
            else:
                await self.changed()
        return request.take_body()

    async def send(self, data: bytes) -> None:
        forks.end_if_child()
        try:
            if not self._writing.locked():
                try:  # noqa: SIM105 (`suppress` is slow for a step of every call)
                    data = data[self.connection.sock.send(data, NO_SIGNAL) :]
                except BlockingIOError:
                    pass
            if data:
                async with self._writing:
                    await self._send_rest(memoryview(data))
        except OSError as error:
            self.gone = PeerGone(str(error))
            self.wake()
            raise self.gone from None

    def finish(self, request: Request) -> None:
        """The reply is over, so the connection is the next call's, even if this one's code goes on."""
        if request is not self._request:
            return
        self._request, self._finished, self._on_disconnect = None, request, None
        self.wake()
        if request.keep_alive:
            self.advance()
        elif request.may_send_more and not self.gone:
            self._linger()
        else:
            self._close()

    # Between calls.

    def advance(self) -> None:
        requests = self.connection.requests
        if requests and requests[0] is self._finished:
            requests[0].chunks.clear()
            if requests[0].complete:
                requests.popleft()
        if self.gone:
            self._close()
        elif not requests or requests[0] is self._finished:
            self._start_reading()
        elif (function := self._owner.resolve(self.connection, requests[0])).owner is self._owner:
            self._request = request = requests[0]
            self._start_reading()
            self._owner.start(self._call(function.handler, request), lambda: self._abandon(request))
        else:
            self._release()
            function.owner.adopt(self.connection)

    async def _call(self, handler: Callable[["Channel", Request], Awaitable[None]], request: Request) -> None:
        request_ids.current.set(request)
        calls.begin(request)
        try:
            try:
                await handler(self, request)
            finally:
                calls.end(request)
        except PeerGone:
            return
        except BaseException as error:  # `sys.exit()` in one call must not end the others.
            if self.gone and request.reply_started:
                return  # Frameworks wrap the hang-up in exceptions of their own.
            log_exception(error, request.id)
            if request is self._request:
                with contextlib.suppress(PeerGone):
                    await self.send(replies.failure(request))
        self.finish(request)

    def _abandon(self, request: Request) -> None:
        if request is self._request:
            self._request = self._on_disconnect = None
            self._close()

    async def _send_rest(self, rest: memoryview) -> None:
        sock, writable = self.connection.sock, asyncio.Event()
        self._loop.add_writer(sock.fileno(), writable.set)
        try:
            while rest:
                await writable.wait()
                writable.clear()
                with contextlib.suppress(BlockingIOError):
                    rest = rest[sock.send(rest, NO_SIGNAL) :]
        finally:
            if sock.fileno() == self._fd:
                self._loop.remove_writer(self._fd)
                if rest:  # Whatever followed would be taken for the missing bytes.
                    with contextlib.suppress(OSError):
                        sock.shutdown(socket.SHUT_RDWR)

    def _linger(self) -> None:
        """As `blocking.linger`."""

        def discard() -> None:
            with contextlib.suppress(OSError):
                if self.connection.sock.recv(READ_SIZE):
                    return
            timer.cancel()
            self._close()

        self._stop_reading()
        self.gone = PeerGone("the call is over")
        with contextlib.suppress(OSError):
            self.connection.sock.shutdown(socket.SHUT_WR)
        timer = self._loop.call_later(LINGER_SECONDS, self._close)
        self._reading = True
        self._loop.add_reader(self._fd, discard)

    def _close(self) -> None:
        error = self.gone
        self._release()
        close(self.connection, error)

    def _release(self) -> None:
        self._stop_reading()
        if self._writing.locked():
            self._loop.remove_writer(self._fd)
        self.gone = self.gone or PeerGone("the call is over")
        self.wake()
        self.connection.sock.setblocking(True)

    def _read(self) -> None:
        request = self._request
        # After a whole request, reading on piles nothing up, and shows a hang-up.
        if request and not self._waiters and (request.may_send_more or len(self.connection.requests) > 1):
            self._stop_reading()
            return
        try:
            self.connection.feed(self.connection.sock.recv(READ_SIZE))
        except BlockingIOError:
            return
        except OSError as error:
            self.gone = error if isinstance(error, PeerGone) else PeerGone(str(error))
            self._stop_reading()
            self._notify_disconnect()
        self.wake()
        if request is None:
            self.advance()

    def _notify_disconnect(self) -> None:
        callback, self._on_disconnect = self._on_disconnect, None
        if callback:
            callback()

    def _start_reading(self) -> None:
        if not self._reading:
            self._reading = True
            self._loop.add_reader(self._fd, self._read)

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._fd)
