"""A keep-alive connection to the router, carrying one call at a time and reading its whole answer."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from fissile.http.bodies import Decoder, decoder_for
from fissile.http.channel import Channel, WriteBatch
from fissile.http.heads import END_OF_HEAD, UNTIL_CLOSE, BadMessage, Response
from fissile.http.limits import RESPONSE_HEAD_BYTES

MAX_ANSWER_BYTES = 16 * 1024 * 1024
REUSE_SECONDS = 15  # an idle one is closed within twice this, well before the router would close it
SILENT_SECONDS = 3600  # a backstop: the function's own timeout ends a call
_HEAD_BYTES = 2 * RESPONSE_HEAD_BYTES  # the router adds its own lines to a function's


class Answer(NamedTuple):
    head: Response
    body: bytes
    is_cut: bool = False  # the body was longer than MAX_ANSWER_BYTES

    @property
    def status(self) -> int:
        return self.head.status

    @property
    def ok(self) -> bool:
        return 200 <= self.head.status < 300

    @property
    def error_source(self) -> bytes | None:
        """The part of the platform that answered in the function's stead."""
        return self.head.get(b"x-fissile-error")

    @property
    def is_undelivered(self) -> bool:
        """The platform refused the call before the function saw it, and may take it later.

        The router removes that header from a function's own answer. 413 and 414 are the fault of the call itself.
        """
        return self.error_source in (b"router", b"executor") and self.status not in (413, 414)


class AnswerCut(ConnectionError):
    """The answer began, so the function has run."""


class Connection(Channel):
    def __init__(self, batch: WriteBatch, on_closed: Callable[["Connection"], object]) -> None:
        super().__init__()
        self._batch, self._on_closed = batch, on_closed
        self._loop = asyncio.get_running_loop()
        self._awaited: asyncio.Future[Answer] | None = None
        self._reading: tuple[Response, Decoder] | None = None
        self._unread, self._body = b"", bytearray()
        self._is_head = False
        self._quiet_seconds = 0

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        """The future fails with OSError or BadMessage. Unless it is then closing, the connection may be used again."""
        self._awaited = awaited = self._loop.create_future()
        self._is_head, self._quiet_seconds = request.startswith(b"HEAD "), 0
        self._batch.add(self, request)
        return awaited

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._timer = self._loop.call_later(REUSE_SECONDS, self._check_quiet)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._on_closed(self)
        if exc is None and self._reading and self._reading[0].length == UNTIL_CLOSE:
            self._finish(self._reading[0], bytes(self._body), reusable=False)
        elif self._reading:
            self._fail(AnswerCut("the connection closed before the answer ended"))
        else:
            self._fail(exc or ConnectionError("the connection closed before the answer began"))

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
            self._fail(error)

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
            raise BadMessage(f"the answer's headers exceed {_HEAD_BYTES} bytes")
        self._unread = data

    def _take_body(self, head: Response, decoder: Decoder, data: bytes) -> None:
        payload, rest = decoder.feed(data)
        self._body += payload
        if len(self._body) > MAX_ANSWER_BYTES:
            self._finish(head, bytes(self._body[:MAX_ANSWER_BYTES]), reusable=False, is_cut=True)
        elif rest is not None:
            self._finish(head, bytes(self._body), reusable=not rest)

    def _finish(self, head: Response, body: bytes, *, reusable: bool, is_cut: bool = False) -> None:
        # A refusal may come while the request's body is still being sent.
        if not (reusable and head.keep_alive) or self.transport.get_write_buffer_size():
            self.transport.abort()
        awaited, self._awaited, self._reading = self._awaited, None, None
        self._body.clear()
        if awaited and not awaited.done():
            awaited.set_result(Answer(head, body, is_cut))

    def _fail(self, error: Exception) -> None:
        self.transport.abort()
        awaited, self._awaited = self._awaited, None
        if awaited and not awaited.done():
            awaited.set_exception(error)

    def _check_quiet(self) -> None:
        """One timer for the connection's life costs less than one for each call."""
        if self._quiet_seconds >= (REUSE_SECONDS if self._awaited is None else SILENT_SECONDS):
            self._fail(TimeoutError(f"nothing came for {SILENT_SECONDS} s"))
        else:
            self._quiet_seconds += REUSE_SECONDS
            self._timer = self._loop.call_later(REUSE_SECONDS, self._check_quiet)
