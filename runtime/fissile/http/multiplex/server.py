"""An agent's end of a multiplexed connection. Its calls reach the server's handler like any other request.

Invariants:
- The connection is a tunnel of the server, which so applies TLS, its timeouts and its close.
- A call's last frame is sent once, and none follows a CANCEL.
- No call that arrives after GOAWAY is looked at, so the router may send it elsewhere.
"""

import logging
from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from fissile.http.channel import WriteBatch
from fissile.http.heads import AGENT_HEADER, PLAIN_TEXT, BadMessage, Response
from fissile.http.multiplex.frames import (
    CALL,
    CANCEL,
    DATA,
    ERROR,
    GOAWAY,
    LAST_DATA,
    OFFER,
    PING,
    RESPONSE,
    UPGRADE,
    WHOLE_RESPONSE,
    WINDOW_BYTES,
    WINDOW_UPDATE,
    FrameReader,
    FrameWriter,
    match_call,
)
from fissile.http.server.listener import Server
from fissile.http.server.request import Downstream, Request

log = logging.getLogger(__name__)

_SWITCHING: Final = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %b\r\n\r\n" % UPGRADE
_AGENT_FIELD: Final = AGENT_HEADER + b": "


class MultiplexedRequest(Request):
    """A Request that came whole in one frame, and whose response goes back in frames."""

    __slots__ = ("_number", "_tunnel", "_window")

    def __init__(
        self,
        tunnel: "ServerTunnel",
        number: int,
        header: bytes,
        method: bytes,
        target: bytes,
        fields: bytes,
        body: bytes,
    ) -> None:
        # The base's constructor would parse a head.
        self.agent_header = header
        self.method = method
        self.target = target
        self.fields = fields
        self.body = body
        self.length = self._wanted = len(body)
        self.host = self.peer = b""
        self.connection = tunnel.downstream
        self.complete = self.keep_alive = True
        self.gone = self.responded = self.streaming = self.expects_continue = self.is_http10 = False
        self.upgrade = self.on_gone = self.relay = self._arrival = None
        self._tunnel = tunnel
        self._number = number
        self._window = WINDOW_BYTES

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        if self.responded:
            self._tunnel.finish(ERROR, self._number, 0, 0, b"died", b"")
        elif fields.startswith(_AGENT_FIELD):
            self._tunnel.finish(ERROR, self._number, 0, 0, fields[len(_AGENT_FIELD) : -2], b"")
        else:
            sent = b"" if self.method == b"HEAD" else body
            self._tunnel.finish(WHOLE_RESPONSE, self._number, status, len(body), fields, sent)
        self.responded = True

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded = True
        if last:
            self._tunnel.finish(WHOLE_RESPONSE, self._number, response.status, response.length, response.fields, data)
        else:
            self._send(RESPONSE, response.status, response.length, response.fields, data)

    def continue_response(self, data: bytes, last: bool) -> None:
        if last:
            self._tunnel.finish(LAST_DATA, self._number, 0, 0, b"", data)
        elif data:
            self._send(DATA, 0, 0, b"", data)

    def move_window(self, size: int) -> None:
        self._window += size
        if self.relay is not None:
            self.relay.on_client_backlog(self._window <= 0 or self.connection.backlogged)

    def _send(self, kind: int, status: int, length: int, fields: bytes, data: bytes) -> None:
        if not self.gone:
            self._tunnel.writer.add(kind, self._number, status, length, fields, data, False)
            self.move_window(-len(data))


class ServerTunnel:
    """Takes over the connection of a request to upgrade. It is in the server's `tunnels` for as long as it lasts."""

    def __init__(self, request: Request, server: "MultiplexingServer") -> None:
        self._request, self._server = request, server
        self._batch = WriteBatch(server.loop)
        self.downstream = Downstream(self._batch, request.peer, request.connection.is_tls)
        self.writer = FrameWriter(request.connection.write)
        self._reader = FrameReader()
        self._calls: dict[int, MultiplexedRequest] = {}
        self._newest = 0
        self._is_going_away = False
        self._timer = server.loop.call_later(server.limits.idle_seconds, self._check_idle, 0)
        server.tunnels.add(self)
        request.relay = self
        request.begin_tunnel(Response(_SWITCHING), b"")

    def go_away(self) -> None:
        """Takes no more calls, and closes when the open ones have ended."""
        if not self._is_going_away:
            self._is_going_away = True
            self.writer.signal(GOAWAY, self._newest)
            self._close_if_done()

    def finish(self, kind: int, number: int, status: int, length: int, head: bytes, body: bytes) -> None:
        """Sends a call's last frame, unless the call has ended."""
        calls = self._calls
        request = calls.pop(number, None)
        if request is not None:
            request.relay = request.on_gone = None
            self._batch.open_requests = len(calls)
            self.writer.add(kind, number, status, length, head, body, not calls)
            if self._is_going_away:
                self._close_if_done()

    # From the tunnel's connection.

    def on_request_body(self, data: bytes, last: bool) -> None:
        """BadMessage makes the server close the connection."""
        frames = self._reader.feed(data)
        for kind, number, _, length, head, body in frames:
            if kind == CALL:
                if not self._is_going_away:
                    self._take_call(number, head, body, len(frames))
            elif kind == WINDOW_UPDATE:
                if number in self._calls:
                    self._calls[number].move_window(length)
            elif kind == CANCEL:
                if number in self._calls:
                    self._calls.pop(number).abandon()
                    self._close_if_done()
            elif kind == PING:
                self.writer.signal(PING, 0)
            else:
                raise BadMessage(f"a router sends no frame of kind {kind}")
        if last:
            self._close()

    def on_client_backlog(self, full: bool) -> None:
        # A router always reads, so this cannot deadlock.
        connection = self._request.connection
        connection.relay_full = self.downstream.backlogged = full
        connection.apply_backpressure()
        for request in self._calls.values():
            request.move_window(0)

    def on_client_gone(self) -> None:
        self._is_going_away = True
        self._request.relay = None
        self._server.tunnels.discard(self)
        self._timer.cancel()
        while self._calls:
            self._calls.popitem()[1].abandon()

    def _take_call(self, number: int, head: bytes, body: bytes, arrivals: int) -> None:
        if number <= self._newest:
            raise BadMessage("the numbers of calls must rise")
        self._newest = number
        found = match_call(head)
        if found is None:
            text = b"bad request: its head is malformed\n"
            self.writer.add(WHOLE_RESPONSE, number, 400, len(text), PLAIN_TEXT, text, False)
            return
        header, method, target, fields = found.groups()
        request = self._calls[number] = MultiplexedRequest(self, number, header, method, target, fields, body)
        self._batch.open_requests = max(len(self._calls), arrivals)
        try:
            self._server.handler(request)
        except Exception:
            log.exception("a request's handler failed")
            request.respond(500, b"internal error\n", PLAIN_TEXT)

    def _check_idle(self, newest_before: int) -> None:
        self._timer = self._server.loop.call_later(self._server.limits.idle_seconds, self._check_idle, self._newest)
        if self._newest == newest_before and not self._calls:
            self.go_away()

    def _close_if_done(self) -> None:
        if self._is_going_away and not self._calls:
            self._close()

    def _close(self) -> None:
        if self in self._server.tunnels:
            self.writer.flush()
            self.on_client_gone()
            self._request.continue_response(b"", True)


@mypyc_attr(native_class=False)
class MultiplexingServer(Server):
    """A Server whose handler may take up a router's offer to multiplex its calls."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tunnels: set[ServerTunnel] = set()

    def accept_offer(self, request: Request, verify_call: Callable[[bytes], object]) -> bool:
        """False if the request is no offer, or its token is not valid. The caller then responds."""
        header = request.agent_header or b""
        if self.draining or request.upgrade != UPGRADE or not header.startswith(OFFER):
            return False
        if verify_call(header.removeprefix(OFFER)) is None:
            return False
        ServerTunnel(request, self)
        return True

    async def drain(self, timeout: float) -> None:
        for tunnel in list(self.tunnels):
            tunnel.go_away()
        await super().drain(timeout)

    def close(self) -> None:
        for tunnel in self.tunnels:
            tunnel.writer.flush()
        super().close()
