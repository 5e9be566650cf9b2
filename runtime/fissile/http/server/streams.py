"""Streams a body in or out of a Request from a coroutine, and a Request that this process makes and reads itself."""

import asyncio
from collections.abc import AsyncIterator

from fissile.http.channel import WriteBatch
from fissile.http.heads import Response, status_line
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Downstream, Request


class ResponseCut(Exception):
    """The response began and did not end."""


class _Relay:
    def __init__(self, request: Request) -> None:
        self.held, self.changed = bytearray(), asyncio.Event()
        self._connection = request.connection
        request.relay = self

    def on_request_body(self, data: bytes, last: bool) -> None:
        self.held += data
        self._connection.relay_full = len(self.held) > 4 * HELD_BYTES
        self.changed.set()

    def on_client_backlog(self, full: bool) -> None:
        self.changed.set()

    def on_client_gone(self) -> None:
        self.changed.set()

    async def wait(self) -> None:
        self.changed.clear()
        await self.changed.wait()


async def read_body(request: Request) -> AsyncIterator[bytes]:
    """Raises ClientGone."""
    relay = _Relay(request)
    request.stream_body()
    while relay.held or not request.complete:
        if request.gone:
            raise ClientGone
        if not relay.held:
            await relay.wait()
            continue
        block, relay.held = bytes(relay.held), bytearray()
        request.connection.relay_full = False
        request.connection.apply_backpressure()
        yield block
    request.relay = None


async def send_response(request: Request, status: int, fields: bytes, size: int, blocks: AsyncIterator[bytes]) -> None:
    """If `blocks` raises, respond again, which cuts this response short."""
    relay = _Relay(request)
    head = Response(b"%b\r\nContent-Length: %d\r\n\r\n" % (status_line(status), size))
    head.fields, is_bodiless = fields, request.method == b"HEAD"
    request.begin_response(head, b"", is_bodiless, is_bodiless)
    if is_bodiless:
        return
    async for block in blocks:
        while request.connection.backlogged and not request.gone:
            await relay.wait()
        if request.gone:
            return
        size -= len(block)
        request.continue_response(block, size <= 0)


class _InnerConnection(Downstream):
    room: asyncio.Event | None = None

    def apply_backpressure(self) -> None:
        if self.room:
            self.room.set()


class InnerRequest(Request):
    """Both bodies can be streamed. Call `close` when done with it."""

    __slots__ = ("_flow", "_limit", "_reader", "has_ended", "is_cut", "received", "response")

    def __init__(self, method: bytes, target: bytes, host: bytes, fields: bytes, batch: WriteBatch) -> None:
        """Raises BadMessage for a method or a target that is not valid. `fields` are taken as they are."""
        self._flow = _InnerConnection(batch, b"127.0.0.1", False)
        super().__init__(b"%b %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (method, target, host), self._flow)
        self.fields = fields
        self.response: Response | None = None
        self.received = bytearray()  # of the response's body, and not yet taken
        self.has_ended = self.is_cut = False
        self._limit = HELD_BYTES
        self._reader: asyncio.Future[None] | None = None
        batch.open_requests += 1

    def set_body(self, body: bytes) -> None:
        self.body, self.length = body, len(body)

    def expect_body(self, size: int) -> None:
        self.length, self.complete = size, False

    async def send_body(self, blocks: AsyncIterator[bytes]) -> None:
        """After `expect_body`."""
        room, left = asyncio.Event(), self.length
        self._flow.room = room
        async for block in blocks:
            while self._flow.relay_full or self.holds_enough:
                room.clear()
                await room.wait()
            left -= len(block)
            self.receive(block, left <= 0)

    async def read_response(self, limit: int, silent_seconds: float) -> Response:
        """Waits until `received` is the whole body, or is longer than `limit`. Raises ResponseCut."""
        self._limit = limit
        while not (self.is_cut or self.has_ended or len(self.received) > limit):
            # Until the head has come, the function's timeout is the limit.
            timer = asyncio.get_running_loop().call_later(silent_seconds, self._cut) if self.response else None
            try:
                await self._change()
            finally:
                if timer:
                    timer.cancel()
        if self.is_cut or self.response is None:
            raise ResponseCut
        return self.response

    async def blocks(self, silent_seconds: float) -> AsyncIterator[bytes]:
        """The response's body, from `received` on. Raises ResponseCut."""
        while self.received or not self.has_ended:
            await self.read_response(HELD_BYTES, silent_seconds)
            block, self.received = bytes(self.received), bytearray()
            yield block

    async def head(self) -> Response:
        """Waits for none of the body. Raises ResponseCut."""
        while self.response is None:
            await self._change()
        return self.response

    async def parts(self) -> AsyncIterator[bytes]:
        """The response's body, each part as soon as it comes. Raises ResponseCut."""
        while self.received or not self.has_ended:
            if self.received:
                part, self.received = bytes(self.received), bytearray()
                yield part
            else:
                await self._change()

    def close(self) -> None:
        """Before the response's end, this is a client that leaves."""
        self._flow.batch.open_requests -= 1
        if self.has_ended:
            self.relay = self.on_gone = None
        else:
            self.abandon()

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        if self.responded:
            self._cut()
            return
        head = Response(b"%b\r\n\r\n" % status_line(status))
        head.fields = fields
        self.begin_response(head, body, True, False)

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded, self.response = True, response
        self.continue_response(data, last)

    def continue_response(self, data: bytes, last: bool) -> None:
        self.received += data
        self.has_ended = last
        if len(self.received) > self._limit and not last:
            self._hold_back(True)
        self._wake()

    def _change(self) -> asyncio.Future[None]:
        if self.is_cut:
            raise ResponseCut
        self._reader = reader = asyncio.get_running_loop().create_future()
        self._hold_back(False)
        return reader

    def _cut(self) -> None:
        self.is_cut = True
        self._wake()

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def _hold_back(self, full: bool) -> None:
        if self._flow.backlogged != full:
            self._flow.backlogged = full
            if self.relay is not None:
                self.relay.on_client_backlog(full)
