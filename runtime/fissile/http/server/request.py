"""One request on a server's connection, and the ways to answer it."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from fissile.http.bodies import LAST_CHUNK, chunk
from fissile.http.heads import UNTIL_CLOSE, RequestHead, Response, status_line
from fissile.http.limits import HELD_BYTES

if TYPE_CHECKING:
    from fissile.http.server.connection import ServerConnection

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class ClientGone(Exception):
    """The client left, or broke the protocol or a limit and was told so. Nothing remains to answer."""


class Relay(Protocol):
    """Whoever is carrying a request to a function and its response back."""

    def on_request_body(self, data: bytes, last: bool) -> None: ...

    def on_client_backlog(self, full: bool) -> None: ...

    def on_client_gone(self) -> None: ...


class Request(RequestHead):
    """A handler gets this as soon as the head has arrived. It calls `respond` or gives it to a `WorkerLink`,
    at once or later. Until then the body waits, and the client is held back.
    """

    __slots__ = (
        "_arrival",
        "_chunking",
        "_wanted",
        "body",
        "complete",
        "connection",
        "gone",
        "on_gone",
        "peer",
        "relay",
        "responded",
        "streaming",
    )

    def __init__(self, head: bytes, connection: "ServerConnection") -> None:
        RequestHead.__init__(self, head)
        self.connection = connection
        self.peer: bytes = connection.peer
        """The client's IP address."""
        self.on_gone: Callable[[], None] | None = None
        """Called if the client goes while no worker has the request."""
        self.relay: Relay | None = None
        self.body: bytes | bytearray = b""
        """What has arrived and not been streamed on. It is the whole body if `complete` and not `streaming`."""
        self.complete = not self.length
        self.gone = self.responded = self.streaming = self._chunking = False
        self._wanted = HELD_BYTES
        self._arrival: asyncio.Future[None] | None = None

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        """Sends a whole response. If another has begun, it is cut short; if the client has gone, nothing happens."""
        if self.connection.request is not self:
            return
        if self.responded:
            self.connection.cut()
            return
        self.responded = True
        bodiless = status in (204, 304)
        framing = b"" if bodiless else b"Content-Length: %d\r\n" % len(body)
        if bodiless or self.method == b"HEAD":
            body = b""
        head = b"%b\r\n%b%b%b\r\n" % (status_line(status), fields, framing, self._persistence())
        self.connection.finish(head + body)

    async def read(self, limit: int) -> bytes:
        """The whole body, which can still be sent to a worker afterwards.

        Past `limit` bytes the client is answered with 413. Raises ClientGone then, and if the client leaves.
        """
        self._wanted = limit
        while not self.gone:
            if max(self.length, len(self.body)) > limit:
                self.connection.refuse(413, f"the body exceeds {limit} bytes")
                break
            if self.complete:
                self.body = bytes(self.body)
                return self.body
            self._arrival = asyncio.get_running_loop().create_future()
            self._invite_body()
            await self._arrival
        raise ClientGone

    # The rest is for the connection and the relay.

    @property
    def holds_enough(self) -> bool:
        return len(self.body) > self._wanted

    def receive(self, data: bytes, last: bool) -> None:
        self.complete = last
        if self.streaming:
            if self.relay is not None:
                self.relay.on_request_body(data, last)
            return
        if not self.body:
            self.body = data
        else:
            if isinstance(self.body, bytes):
                self.body = bytearray(self.body)
            self.body += data
        self._wake_reader()

    def abandon(self) -> None:
        self.gone = True
        self._wake_reader()
        on_gone, self.on_gone = self.on_gone, None
        if self.relay is not None:
            self.relay.on_client_gone()
        elif on_gone is not None:
            on_gone()

    def stream_body(self) -> None:
        """Passes the body to the relay, now and as it comes. From here on the request cannot be sent again."""
        held, self.body, self.streaming = bytes(self.body), b"", True
        self.receive(held, self.complete)
        self._invite_body()

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded = True
        # A 204 has no length. A client that believed one would take the next response for this one's body.
        if response.length >= 0 and response.status != 204:
            framing = b"Content-Length: %d\r\n" % response.length
        elif bodiless:
            framing = b""
        elif self.is_http10:
            framing, self.keep_alive = b"", False
            self.connection.ends_by_closing = True
        else:
            framing, self._chunking = b"Transfer-Encoding: chunked\r\n", True
            data = chunk(data) + LAST_CHUNK if last else chunk(data)
        line = status_line(response.status)
        message = b"".join((line, b"\r\n", response.fields, framing, self._persistence(), b"\r\n", data))
        if last:
            self.connection.finish(message)
        else:
            self.connection.write(message)

    def continue_response(self, data: bytes, last: bool) -> None:
        if self._chunking:
            data = chunk(data) + LAST_CHUNK if last else chunk(data)
        if last:
            self.connection.finish(data)
        elif data:
            self.connection.write(data)

    def begin_tunnel(self, response: Response, data: bytes) -> None:
        """From here on, each side's bytes are a body that lasts until it closes."""
        self.responded = self.streaming = True
        self.keep_alive = self.complete = False
        self.length = UNTIL_CLOSE
        switch = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % (response.upgrade or self.upgrade or b"")
        self.connection.write(b"%b\r\n%b%b\r\n%b" % (status_line(101), response.fields, switch, data))
        self.connection.open_tunnel()

    def _persistence(self) -> bytes:
        # After an early answer, there is no telling whether the rest of the body will come.
        if self.keep_alive and self.complete and not self.connection.server.draining:
            return b"Connection: keep-alive\r\n" if self.is_http10 else b""
        self.keep_alive = False
        return b"Connection: close\r\n"

    def _invite_body(self) -> None:
        if self.expects_continue and not self.responded:
            self.expects_continue = False
            self.connection.write(CONTINUE)
        self.connection.regulate()

    def _wake_reader(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)
