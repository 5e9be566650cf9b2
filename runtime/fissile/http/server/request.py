"""A request that a server has received: its body, and the interface through which it gets its response."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from mypy_extensions import mypyc_attr

from fissile.http.channel import Channel, WriteBatch
from fissile.http.heads import RequestHead, Response
from fissile.http.limits import HELD_BYTES

log = logging.getLogger(__name__)

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class ClientGone(Exception):
    """The client left, or broke the protocol or a limit and was told so. There is nobody to respond to."""


class Relay(Protocol):
    """The upstream side of a request: it carries the request to a function, and the response back."""

    def on_request_body(self, data: bytes, last: bool) -> None: ...

    def on_client_backlog(self, full: bool) -> None: ...

    def on_client_gone(self) -> None: ...


@mypyc_attr(allow_interpreted_subclasses=True)
class Downstream(Channel):
    """The client's side of a request. This base has no socket, so it always has room and sends nothing."""

    def __init__(self, batch: WriteBatch, peer: bytes, is_tls: bool) -> None:
        Channel.__init__(self)
        self.batch, self.peer, self.is_tls = batch, peer, is_tls
        self.backlogged = False  # the client is not reading its response
        self.relay_full = False  # the function is not reading the request's body

    def local_address(self) -> str:
        """The IP address that the client has connected to."""
        return ""

    def apply_backpressure(self) -> None:
        """Reads from the client only while its bytes have somewhere to go."""

    def write(self, data: bytes) -> None:
        pass

    def reject(self, status: int, error: str) -> None:
        """Sends an error, and closes."""

    def on_handler_error(self) -> None:
        """Call it while handling the exception."""
        log.exception("a request's handler failed")
        self.reject(500, "internal error")


@mypyc_attr(allow_interpreted_subclasses=True)
class Request(RequestHead):
    """A request whose head has arrived. Subclasses say where its response goes.

    A handler calls `respond` or gives it to a `WorkerLink`, at once or later. Until then the body waits, and the
    client is held back.
    """

    __slots__ = (
        "_arrival",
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

    def __init__(self, head: bytes, connection: Downstream) -> None:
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
        self.gone = self.responded = self.streaming = False
        self._wanted = HELD_BYTES
        self._arrival: asyncio.Future[None] | None = None

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        """Sends a whole response. If another has begun, it is cut short; if the client has gone, nothing happens."""
        raise NotImplementedError

    async def read(self, limit: int) -> bytes:
        """The whole body, which can still be sent to a worker afterwards.

        Past `limit` bytes the client gets 413. Raises ClientGone then, and if the client leaves.
        """
        self._wanted = limit
        while not self.gone:
            if max(self.length, len(self.body)) > limit:
                self.connection.reject(413, f"the body exceeds {limit} bytes")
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
        raise NotImplementedError

    def continue_response(self, data: bytes, last: bool) -> None:
        raise NotImplementedError

    def begin_tunnel(self, response: Response, data: bytes) -> None:
        """From here on, each side's bytes are a body that lasts until it closes."""
        raise NotImplementedError

    def _invite_body(self) -> None:
        if self.expects_continue and not self.responded:
            self.expects_continue = False
            self.connection.write(CONTINUE)
        self.connection.apply_backpressure()

    def _wake_reader(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)
