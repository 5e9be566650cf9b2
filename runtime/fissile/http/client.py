"""The async HTTP client that buffers whole replies: `fetch` for one request, `KeepAliveClient` for many.

Neither retries. Calls whose bodies are streamed go through `http.proxy` instead.
"""

import asyncio
from typing import NamedTuple

from fissile.http.bodies import Decoder, decoder_for
from fissile.http.channel import Channel
from fissile.http.heads import END_OF_HEAD, UNTIL_CLOSE, BadMessage, Response
from fissile.http.limits import RESPONSE_HEAD_BYTES
from fissile.http.sockets import CONNECT_SECONDS, Address, ClientTls, connect, enable_keepalive

MAX_FETCH_BYTES = 4 * 1024 * 1024
MAX_REPLY_BYTES = 16 * 1024 * 1024  # of a KeepAliveClient
REUSE_SECONDS = 15  # an idle connection is closed within twice this, well before a router would close it
SILENT_SECONDS = 3600  # a backstop: the function's own timeout ends a call
_HEAD_BYTES = 2 * RESPONSE_HEAD_BYTES  # a router adds its own lines to a function's


class NoReply(Exception):
    """No whole HTTP response came. The server may or may not have got the request."""


class NotSent(NoReply):
    """The server did not get the request."""


class IncompleteReply(NoReply):
    """The server got the request, as a part of the response came."""


class Reply(NamedTuple):
    head: Response
    body: bytes
    is_truncated: bool = False  # the body was longer than the limit

    @property
    def status(self) -> int:
        return self.head.status

    @property
    def ok(self) -> bool:
        return 200 <= self.head.status < 300


async def fetch(
    address: Address, method: bytes, path: bytes, body: bytes = b"", fields: bytes = b""
) -> tuple[int, bytes]:
    """Sends a request on a connection of its own, and returns the status and the body.

    The caller sets the timeout for the reply. Raises NoReply.
    """
    connection = _Connection(MAX_FETCH_BYTES)
    await connection.open(address, CONNECT_SECONDS)
    fields += b"Content-Length: %d\r\nConnection: close\r\n" % len(body)
    try:
        reply = await connection.send(b"%b %b HTTP/1.1\r\nHost: localhost\r\n%b\r\n%b" % (method, path, fields, body))
    finally:
        connection.transport.abort()
    if reply.is_truncated:
        raise IncompleteReply(f"the reply exceeds {MAX_FETCH_BYTES} bytes")
    return reply.status, reply.body


class KeepAliveClient:
    """Sends requests to one address and reuses its connections. It sets no limit on requests at once."""

    def __init__(
        self, address: Address, connect_seconds: float, tls: ClientTls | None = None, max_bytes: int | None = None
    ) -> None:
        self._address, self._connect_seconds, self._tls, self._max_bytes = address, connect_seconds, tls, max_bytes
        self._idle: dict[_Connection, None] = {}

    async def send(self, request: bytes) -> Reply:
        """`request` is a whole HTTP message. Raises NoReply."""
        connection = self._idle_connection() or await self._connect()
        try:
            reply = await connection.send(request)
        except asyncio.CancelledError:
            connection.transport.abort()
            raise
        if not connection.transport.is_closing():
            self._idle[connection] = None
        return reply

    def close(self) -> None:
        for connection in list(self._idle):
            connection.transport.abort()

    def _idle_connection(self) -> "_Connection | None":
        while self._idle:
            connection, _ = self._idle.popitem()  # the newest, so that spare ones age and close
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self) -> "_Connection":
        connection = _PooledConnection(self._idle, self._max_bytes or MAX_REPLY_BYTES)
        await connection.open(self._address, self._connect_seconds, self._tls)
        enable_keepalive(connection.transport.get_extra_info("socket"))
        return connection


class _Connection(Channel):
    """Carries one request at a time."""

    def __init__(self, max_body_bytes: int) -> None:
        super().__init__()
        self._max_body_bytes = max_body_bytes
        self._loop = asyncio.get_running_loop()
        self._awaited: asyncio.Future[Reply] | None = None
        self._reading: tuple[Response, Decoder] | None = None
        self._unread, self._body = b"", bytearray()
        self._is_head = False
        self._quiet_seconds = 0

    async def open(self, address: Address, seconds: float, tls: ClientTls | None = None) -> None:
        try:
            await connect(self, address, seconds, tls)
        except OSError as error:
            raise NotSent(_describe(error)) from error
        if self.transport.is_closing():
            raise NotSent("it closed the connection at once")

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        """The future may fail with NoReply. Unless it is then closing, the connection may be used again."""
        self._awaited = awaited = self._loop.create_future()
        self._is_head, self._quiet_seconds = request.startswith(b"HEAD "), 0
        self.write(request)
        return awaited

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self._reading and self._reading[0].length == UNTIL_CLOSE:
            self._finish(self._reading[0], bytes(self._body), reusable=False)
        elif self._reading:
            self._fail(IncompleteReply("the connection closed before the reply ended"))
        else:
            self._fail(NoReply(_describe(exc) if exc else "the connection closed before the reply began"))

    def data_received(self, data: bytes) -> None:
        self._quiet_seconds = 0
        try:
            if self._awaited is None:
                self.transport.abort()
            elif self._reading is None:
                self._take_head(self._unread + data)
            else:
                self._take_body(*self._reading, data)
        except BadMessage as error:
            self._fail(NoReply(_describe(error)))

    def _take_head(self, data: bytes) -> None:
        while (end := data.find(END_OF_HEAD, 0, _HEAD_BYTES) + 4) >= 4:
            head, data = Response(data[:end]), data[end:]
            if head.status < 200:
                continue
            self._unread = b""
            if self._is_head or head.status in (204, 304):
                self._finish(head, b"", reusable=not data)
            elif head.length == len(data):
                self._finish(head, data, reusable=True)
            else:
                self._reading = head, decoder_for(head.length)
                self._take_body(*self._reading, data)
            return
        if len(data) >= _HEAD_BYTES:
            raise BadMessage(f"the reply's headers exceed {_HEAD_BYTES} bytes")
        self._unread = data

    def _take_body(self, head: Response, decoder: Decoder, data: bytes) -> None:
        payload, rest = decoder.feed(data)
        self._body += payload
        if len(self._body) > self._max_body_bytes:
            self._finish(head, bytes(self._body[: self._max_body_bytes]), reusable=False, is_truncated=True)
        elif rest is not None:
            self._finish(head, bytes(self._body), reusable=not rest)

    def _finish(self, head: Response, body: bytes, *, reusable: bool, is_truncated: bool = False) -> None:
        # An error response may come while the request's body is still being sent.
        if not (reusable and head.keep_alive) or self.transport.get_write_buffer_size():
            self.transport.abort()
        awaited, self._awaited, self._reading = self._awaited, None, None
        self._body.clear()
        if awaited and not awaited.done():
            awaited.set_result(Reply(head, body, is_truncated))

    def _fail(self, error: NoReply) -> None:
        self.transport.abort()
        awaited, self._awaited = self._awaited, None
        if awaited and not awaited.done():
            awaited.set_exception(error)


class _PooledConnection(_Connection):
    """Closes itself when it is idle or silent. One timer for its life costs less than one for each request."""

    def __init__(self, idle: dict[_Connection, None], max_body_bytes: int) -> None:
        super().__init__(max_body_bytes)
        self._idle = idle

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._timer = self._loop.call_later(REUSE_SECONDS, self._check_quiet)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._idle.pop(self, None)
        super().connection_lost(exc)

    def _check_quiet(self) -> None:
        if self._quiet_seconds >= (REUSE_SECONDS if self._awaited is None else SILENT_SECONDS):
            self._fail(NoReply(f"nothing came for {SILENT_SECONDS} s"))
        else:
            self._quiet_seconds += REUSE_SECONDS
            self._timer = self._loop.call_later(REUSE_SECONDS, self._check_quiet)


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__
