"""A client's connection to a server, and how responses are written to it.

Invariants:
- One request is open at a time. Pipelined ones wait as bytes, so responses keep their order.
- Memory is bounded: reading stops while bytes have nowhere to go, and no request starts while output is backed up.
- No timer is set per request. The server checks each connection a few times a second; see `timeouts`.
"""

import asyncio

from fissile.http.bodies import LAST_CHUNK, Decoder, chunk, decoder_for
from fissile.http.channel import Channel
from fissile.http.heads import (
    END_OF_HEAD,
    UNTIL_CLOSE,
    BadMessage,
    Response,
    check_start_of_request,
    status_line,
)
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import Downstream, Request
from fissile.http.server.state import ServerState


class ServerRequest(Request):
    """A Request whose response is written to its connection."""

    __slots__ = ("_chunking", "_client")

    def __init__(self, head: bytes, connection: "ServerConnection") -> None:
        Request.__init__(self, head, connection)
        self._client = connection
        self._chunking = False

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        if self._client.request is not self:
            return
        if self.responded:
            self._client.cut()
            return
        self.responded = True
        bodiless = status in (204, 304)
        framing = b"" if bodiless else b"Content-Length: %d\r\n" % len(body)
        if bodiless or self.method == b"HEAD":
            body = b""
        head = b"%b\r\n%b%b%b\r\n" % (status_line(status), fields, framing, self._persistence())
        self._client.finish(head + body)

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded = True
        # A 204 has no length. A client that believed one would take the next response for this one's body.
        if response.length >= 0 and response.status != 204:
            framing = b"Content-Length: %d\r\n" % response.length
        elif bodiless:
            framing = b""
        elif self.is_http10:
            framing, self.keep_alive = b"", False
            self._client.ends_by_closing = True
        else:
            framing, self._chunking = b"Transfer-Encoding: chunked\r\n", True
            data = chunk(data) + LAST_CHUNK if last else chunk(data)
        line = status_line(response.status)
        message = b"".join((line, b"\r\n", response.fields, framing, self._persistence(), b"\r\n", data))
        if last:
            self._client.finish(message)
        else:
            self._client.write(message)

    def continue_response(self, data: bytes, last: bool) -> None:
        if self._chunking:
            data = chunk(data) + LAST_CHUNK if last else chunk(data)
        if last:
            self._client.finish(data)
        elif data:
            self._client.write(data)

    def begin_tunnel(self, response: Response, data: bytes) -> None:
        self.responded = self.streaming = True
        self.keep_alive = self.complete = self._chunking = False
        self.length = UNTIL_CLOSE
        switch = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % (response.upgrade or self.upgrade or b"")
        self._client.write(b"%b\r\n%b%b\r\n%b" % (status_line(101), response.fields, switch, data))
        self._client.open_tunnel()

    def _persistence(self) -> bytes:
        # After an early response, there is no telling whether the rest of the body will come.
        if self.keep_alive and self.complete and not self._client.server.draining:
            return b"Connection: keep-alive\r\n" if self.is_http10 else b""
        self.keep_alive = False
        return b"Connection: close\r\n"


class ServerConnection(Downstream):
    """Parses one client's requests, and hands each to the server's handler."""

    def __init__(self, server: "ServerState[ServerConnection]") -> None:
        Downstream.__init__(self, server.batch, b"", server.tls is not None)
        self.server = server
        self.request: Request | None = None
        self.unread = b""
        self.served = self.body_bytes = self.writes = 0
        self.half_closed = self.closing = self.ends_by_closing = False
        self._limits = server.limits
        self._decoder: Decoder | None = None
        self._advancing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        address = transport.get_extra_info("peername")
        if isinstance(address, tuple):
            self.peer = address[0].removeprefix("::ffff:").encode()
        self.server.connections.add(self)
        if self.server.closed:
            self.transport.abort()

    def local_address(self) -> str:
        address = self.transport.get_extra_info("sockname")
        return str(address[0]).removeprefix("::ffff:") if isinstance(address, tuple) else ""

    def data_received(self, data: bytes) -> None:
        if self.closing:
            return
        if self.unread:
            seam = self.unread[-3:] + data
            self.unread += data
            # A head that drips in is not searched again from its start for each drop.
            if self.request is None and b"\n\r\n" not in seam and b"\n\n" not in seam and not self._head_too_long():
                self.apply_backpressure()
                return
        else:
            self.unread = data
        self._advance()

    def eof_received(self) -> bool:
        self.half_closed = True
        if self.closing:
            return False
        self._advance()
        return self.transport.can_write_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closing = True
        self.server.connections.discard(self)
        if not self.server.connections:
            self.server.emptied.notify()
        self._abandon()

    def pause_writing(self) -> None:
        self.backlogged = True
        if self.request is not None and self.request.relay is not None:
            self.request.relay.on_client_backlog(True)

    def resume_writing(self) -> None:
        self.backlogged = False
        if self.request is None:
            self._advance()
        elif self.request.relay is not None:
            self.request.relay.on_client_backlog(False)

    def write(self, data: bytes) -> None:
        self.writes += 1
        Channel.write(self, data)

    def finish(self, last_bytes: bytes) -> None:
        """Ends the open request's response, and goes on to the next request."""
        request = self.request
        if request is None:
            return
        self.request = self._decoder = request.relay = request.on_gone = None
        self.served += 1
        self.relay_full = False
        batch = self.batch
        batch.add(self, last_bytes)
        batch.open_requests -= 1
        if not request.keep_alive:
            if not request.complete:
                request.abandon()
            self.close()
        elif self.server.draining:
            self.close_idle()
        elif (self.unread or self.half_closed or self.paused) and not self._advancing:
            # Not now: whoever is responding does not expect to be handed the next request meanwhile.
            self.server.loop.call_soon(self._advance)

    def open_tunnel(self) -> None:
        self._decoder = decoder_for(UNTIL_CLOSE)
        self._advance()

    def apply_backpressure(self) -> None:
        request = self.request
        if self.closing:
            pause = False
        elif request is None:
            pause = self.backlogged
        elif request.complete:
            pause = len(self.unread) > HELD_BYTES
        else:
            pause = self.relay_full or request.holds_enough
        if not self.half_closed:
            self.pause(pause)

    def reject(self, status: int, error: str) -> None:
        if self.request is not None and self.request.responded:
            self.cut()
            return
        fields, body = self.server.error_response(self.request, status, error)
        framing = b"Content-Length: %d\r\nConnection: close\r\n" % len(body)
        self.write(b"%b\r\n%b%b\r\n%b" % (status_line(status), fields, framing, body))
        self.close()

    def close_idle(self) -> None:
        """Closes a connection that has no open request."""
        if self.server.idle_close_response:
            self.write(self.server.idle_close_response)
            self.close()
        else:
            self.close(linger=bool(self.unread))

    def cut(self) -> None:
        """Ends a response early, in a way that the client cannot mistake for its end."""
        if self.ends_by_closing:
            self.reset()
        self.close()

    def close(self, linger: bool = True) -> None:
        if self.closing:
            return
        self.closing, self.unread = True, b""
        if self.half_closed or not linger:
            self.flush()
            self.transport.close()
        else:
            self.write_eof()
            self.apply_backpressure()
        self._abandon()

    def _abandon(self) -> None:
        request, self.request, self._decoder = self.request, None, None
        if request is not None:
            self.batch.open_requests -= 1
            request.abandon()

    def _advance(self) -> None:
        if self._advancing:
            return
        self._advancing = True
        try:
            while self.unread:
                if self.request is None:
                    if self.backlogged or not self._start_request():
                        break
                elif self._decoder is not None:
                    self._take_body(self.request, self._decoder)
                else:
                    break
            if self.half_closed:
                self._take_end_of_input()
        except BadMessage as error:
            self.reject(error.status, f"bad request: {error}")
        except Exception:
            self.on_handler_error()
        finally:
            self._advancing = False
        if self.unread or self.paused or self._decoder is not None:
            self.apply_backpressure()

    def _start_request(self) -> bool:
        data = self.unread
        if data[0] in b"\r\n":
            data = self.unread = data.lstrip(b"\r\n")
        end = data.find(END_OF_HEAD, 0, self._limits.head_bytes) + 4
        if end < 4:
            if self._head_too_long():
                raise BadMessage(f"the request line and headers exceed {self._limits.head_bytes} bytes", 431)
            check_start_of_request(data)
            return False
        request = self.request = ServerRequest(data[:end], self)
        self.batch.open_requests += 1
        self.unread = data[end:]
        if request.length:
            self.body_bytes = 0
            self._check_body_size(request.length)
            self._decoder = decoder_for(request.length)
            if self.unread:
                self._take_body(request, self._decoder)
        self.server.handler(request)
        return True

    def _take_body(self, request: Request, decoder: Decoder) -> None:
        data, rest = decoder.feed(self.unread)
        self.unread = rest or b""
        self.body_bytes += len(data)
        request.expects_continue = False
        if request.length != UNTIL_CLOSE:
            self._check_body_size(self.body_bytes)
        if rest is not None:
            self._decoder = None
        request.receive(data, rest is not None)

    def _take_end_of_input(self) -> None:
        request = self.request
        if self.closing:
            return
        if request is None:
            if not self.unread:
                self.close()
            elif not self.backlogged:
                raise BadMessage("the connection closed within the headers")
        elif request.length == UNTIL_CLOSE:
            if not request.complete:
                request.receive(b"", True)
        elif not request.complete:
            raise BadMessage("the connection closed within the body")
        elif not self.server.allows_half_close:
            self.close()

    def _head_too_long(self) -> bool:
        return len(self.unread) >= self._limits.head_bytes

    def _check_body_size(self, size: int) -> None:
        limit = self._limits.body_bytes
        if limit is not None and size > limit:
            raise BadMessage(f"the body exceeds {limit} bytes", 413)
