"""A client's connection to a server.

Invariants:
- One request is open at a time. Pipelined ones wait as bytes, so responses keep their order.
- Memory is bounded: reading stops while bytes have nowhere to go, and no request starts while output is backed up.
- No timer is set per request. The server calls `sweep` a few times a second, which times whatever is awaited.
"""

import asyncio
import logging
from typing import TYPE_CHECKING

from fissile.http.bodies import Decoder, decoder_for
from fissile.http.channel import Channel
from fissile.http.heads import END_OF_HEAD, PLAIN_TEXT, UNTIL_CLOSE, BadMessage, check_start_of_request, status_line
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import Request
from fissile.http.server.timeouts import ConnectionTimeouts

if TYPE_CHECKING:
    from fissile.http.server.listener import Server

log = logging.getLogger(__name__)


class ServerConnection(Channel):
    def __init__(self, server: "Server") -> None:
        super().__init__()
        self.server = server
        self.peer = b""
        self.request: Request | None = None
        self.unread = b""
        self.served = self.body_bytes = self.writes = 0
        self.backlogged = self.relay_full = False
        self.half_closed = self.closing = self.ends_by_closing = False
        self._limits = server.limits
        self._decoder: Decoder | None = None
        self._advancing = False
        self._patience = ConnectionTimeouts(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        address = transport.get_extra_info("peername")
        if isinstance(address, tuple):
            self.peer = address[0].removeprefix("::ffff:").encode()
        self.server.connections.add(self)
        if self.server.closed:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        if self.closing:
            return
        if self.unread:
            seam = self.unread[-3:] + data
            self.unread += data
            # A head that drips in is not searched again from its start for each drop.
            if self.request is None and b"\n\r\n" not in seam and b"\n\n" not in seam and not self._head_too_long():
                self.regulate()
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
        self.server.forget(self)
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

    def sweep(self, now: float) -> None:
        self._patience.check(now)

    def write(self, data: bytes) -> None:
        self.writes += 1
        super().write(data)

    def finish(self, last_bytes: bytes) -> None:
        """Ends the open request's response, and goes on to the next request."""
        request = self.request
        if request is None:
            return
        self.request = self._decoder = request.relay = request.on_gone = None
        self.served += 1
        self.relay_full = False
        batch = self.server.batch
        batch.add(self, last_bytes)
        batch.open_requests -= 1
        if not request.keep_alive:
            if not request.complete:
                request.abandon()
            self.close()
        elif self.server.draining:
            self.dismiss()
        elif (self.unread or self.half_closed or self.paused) and not self._advancing:
            # Not now: whoever is answering does not expect to be handed the next request meanwhile.
            self.server.loop.call_soon(self._advance)

    def open_tunnel(self) -> None:
        self._decoder = decoder_for(UNTIL_CLOSE)
        self._advance()

    def regulate(self) -> None:
        """Reads from the client only while its bytes have somewhere to go."""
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

    def refuse(self, status: int, problem: str) -> None:
        if self.request is not None and self.request.responded:
            self.cut()
            return
        body = f"{problem}\n".encode()
        framing = b"Content-Length: %d\r\nConnection: close\r\n" % len(body)
        self.write(b"%b\r\n%b%b\r\n%b" % (status_line(status), PLAIN_TEXT, framing, body))
        self.close()

    def dismiss(self) -> None:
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
            self.regulate()
        self._abandon()

    def _abandon(self) -> None:
        request, self.request, self._decoder = self.request, None, None
        if request is not None:
            self.server.batch.open_requests -= 1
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
            self.refuse(error.status, f"bad request: {error}")
        except Exception:
            log.exception("a request's handler failed")
            self.refuse(500, "internal error")
        finally:
            self._advancing = False
        if self.unread or self.paused or self._decoder is not None:
            self.regulate()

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
        request = self.request = Request(data[:end], self)
        self.server.batch.open_requests += 1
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
