"""The request that is sent to an FDK in place of the client's. Its body and its reply are buffered whole."""

from collections.abc import Callable

from fissile.http.heads import Response
from fissile.http.server.request import Downstream, Request


class BufferedRequest(Request):
    """`on_reply` gets a status, a body and header lines, once. The body is None if it passed `limit`."""

    __slots__ = ("_head", "_limit", "_on_reply", "_reply")

    def __init__(
        self, client: Request, body: bytes, limit: int, on_reply: Callable[[int, bytes | None, bytes], None]
    ) -> None:
        downstream = Downstream(client.connection.batch, client.peer, client.connection.is_tls)
        super().__init__(b"POST /call HTTP/1.1\r\nHost: localhost\r\n\r\n", downstream)
        self.target, self.host, self.fields = client.target, client.host, client.fields
        self.body, self.length = body, len(body)
        self._limit = limit
        self._on_reply: Callable[[int, bytes | None, bytes], None] | None = on_reply
        self._reply = bytearray()

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        self._finish(status, body, fields)

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded, self._head = True, response
        self.continue_response(data, last)

    def continue_response(self, data: bytes, last: bool) -> None:
        if max(self._head.length, len(self._reply) + len(data)) > self._limit:
            self._finish(self._head.status, None, self._head.fields)
            self.abandon()
            return
        self._reply += data
        if last:
            self._finish(self._head.status, bytes(self._reply), self._head.fields)

    def abandon(self) -> None:
        self._on_reply = None
        super().abandon()

    def _finish(self, status: int, body: bytes | None, fields: bytes) -> None:
        on_reply, self._on_reply, self._reply = self._on_reply, None, bytearray()
        if on_reply is not None:
            on_reply(status, body, fields)
