"""The proxy's connection to a function or to its agent. It carries one call at a time.

Invariants:
- Once any of a request is written, only the agent header can turn the result into a refusal.
- To an agent, a body that could not be sent again is held back until the agent asks for it (100 Continue).
- A call whose client left keeps its connection, and so its slot, until the function responds or times out.
  A response that has begun is cut instead, as closing the socket is the only way to stop a stream. So is a
  cancellable call, which tells the agent to stop its code.
- `_release` may start the next call on this connection, so nothing after it reads the call's state from `self`.
"""

import logging
import math
from time import monotonic
from typing import Protocol

from mypy_extensions import mypyc_attr

from fissile.http.bodies import LAST_CHUNK, Decoder, chunk, decoder_for
from fissile.http.channel import Channel
from fissile.http.heads import CHUNKED, END_OF_HEAD, UNTIL_CLOSE, BadMessage, Response
from fissile.http.limits import HELD_BYTES, RESPONSE_HEAD_BYTES
from fissile.http.proxy.calls import Call, Outcome, Refusal, is_cancellable
from fissile.http.proxy.streams import StreamTimer

log = logging.getLogger(__name__)

_METHODS_WITH_BODY = frozenset((b"POST", b"PUT", b"PATCH"))
_REFUSALS: dict[bytes, Refusal] = {b"busy": "busy", b"gone": "gone", b"unreachable": "unreachable"}


class Pool(Protocol):
    """What a connection needs of its ConnectionPool."""

    to_agent: bool

    def release(self, connection: "UpstreamConnection", outcome: Outcome | None, reusable: bool) -> None: ...

    def forget(self, connection: "UpstreamConnection") -> None: ...


@mypyc_attr(allow_interpreted_subclasses=True)
class UpstreamConnection(Channel):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool
        self.call: Call | None = None
        self.deadline = math.inf
        self.timeout = self.idle_since = 0.0
        self._unread = b""
        self._decoder: Decoder | None = None
        self._sent_all = self._holding = self._chunking = self._keep_alive = self._until_close = False
        self._full = False
        self._stream_timer: StreamTimer | None = None

    def transmit(self, call: Call, own_fields: bytes) -> None:
        request = call.request
        request.relay = self
        self.call = call
        body = request.body
        self._sent_all = whole = request.complete and len(body) <= HELD_BYTES
        if request.complete:
            if body or request.method in _METHODS_WITH_BODY:
                own_fields += b"Content-Length: %d\r\n" % len(body)
            if request.upgrade:
                own_fields += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % request.upgrade
        elif request.length == CHUNKED:
            own_fields += b"Transfer-Encoding: chunked\r\n"
        else:
            own_fields += b"Content-Length: %d\r\n" % request.length
        if not whole:
            body = b""
            self._chunking = request.length == CHUNKED and not request.complete
            self._holding = self.pool.to_agent
            if self._holding:
                own_fields += b"Expect: 100-continue\r\n"
        message = b"".join(
            (request.method, b" ", call.target, b" HTTP/1.1\r\n", own_fields, call.fields, b"\r\n", body)
        )
        request.connection.batch.add(self, message)
        if not whole and not self._holding:
            request.stream_body()

    def expire(self, now: float) -> None:
        call = self.call
        if call is None:
            return
        request = call.request
        if request.streaming and not (self._sent_all or self._full or request.gone):
            # It is the client that is slow, and the server has its own limit for that.
            self.deadline = now + self.timeout
        else:
            self.fail("timeout")

    def fail(self, outcome: Outcome) -> None:
        call = self.call
        if call is not None:
            if outcome == "died" and call.request.gone:
                outcome = "abandoned"
            self._release(call, outcome, reusable=False, cut=True)
            call.on_end(outcome)

    # From the client's side.

    def on_request_body(self, data: bytes, last: bool) -> None:
        self._sent_all = last
        if self._decoder is None:
            self.deadline = monotonic() + self.timeout
        self._note_activity()
        if self._chunking:
            data = chunk(data) + LAST_CHUNK if last else chunk(data)
        self.write(data)
        if last and self.call is not None and self.call.request.length == UNTIL_CLOSE:
            self.write_eof()

    def on_client_backlog(self, full: bool) -> None:
        # Before the head, reading goes on: a refusal or a response that fits one read needs no room.
        if self._decoder is not None:
            self._note_activity()
            self.pause(full)

    def on_client_gone(self) -> None:
        if self._decoder is not None or (self.call is not None and is_cancellable(self.call.fields)):
            self.fail("abandoned")
        elif self.call is not None and not self._sent_all:
            self._holding = False
            self.write_eof()

    # From the worker's side.

    def pause_writing(self) -> None:
        self._hold_client_back(True)

    def resume_writing(self) -> None:
        self._hold_client_back(False)

    def data_received(self, data: bytes) -> None:
        call = self.call
        if call is None:
            self.transport.abort()
            return
        try:
            if self._decoder is None:
                self._take_head(call, self._unread + data)
            else:
                self._note_activity()
                self._take_body(call, *self._decoder.feed(data))
        except BadMessage as error:
            log.warning("a function sent malformed HTTP: %s", error, extra={"revision": call.revision})
            self.fail("died")

    def eof_received(self) -> bool:
        if self.call is not None and self._decoder is not None and self._until_close:
            self._take_body(self.call, b"", b"")
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        if self.call is None:
            self.pool.forget(self)
        else:
            self.fail("died")

    def _hold_client_back(self, full: bool) -> None:
        self._full = full
        if self.call is not None:
            client = self.call.request.connection
            client.relay_full = full
            client.apply_backpressure()

    def _take_head(self, call: Call, data: bytes) -> None:
        request = call.request
        while True:
            end = data.find(END_OF_HEAD, 0, RESPONSE_HEAD_BYTES) + 4
            if end < 4:
                if len(data) >= RESPONSE_HEAD_BYTES or b"\n\n" in data:
                    raise BadMessage(f"its headers exceed {RESPONSE_HEAD_BYTES} bytes, or their lines lack CRLF")
                self._unread = data
                return
            response, data = Response(data[:end]), data[end:]
            if response.status >= 200 or response.status == 101:
                break
            if self._holding and response.status == 100:
                self._holding = False
                request.stream_body()
        self._unread = b""
        self._take_response(call, response, data)

    def _take_response(self, call: Call, response: Response, data: bytes) -> None:
        if response.agent_header is not None and self.pool.to_agent:
            self._take_agent_error(call, response, reusable=response.keep_alive and not response.length and not data)
        elif response.status == 101:
            self._open_tunnel(call, response, data)
        else:
            self._begin_response(call, response, data)

    def _begin_response(self, call: Call, response: Response, data: bytes) -> None:
        request, length = call.request, response.length
        bodiless = request.method == b"HEAD" or response.status in (204, 304)
        rest: bytes | None = b""
        if bodiless:
            data, rest = b"", data
        elif length != len(data):
            self._decoder = decoder_for(length)
            data, rest = self._decoder.feed(data)
        if request.gone:
            self._release(call, "abandoned", response.keep_alive and rest == b"", cut=rest is None)
            call.on_end("abandoned")
            return
        call.on_response(response)
        if rest is None:
            self._begin_stream(call)
            self._keep_alive, self._until_close = response.keep_alive, length == UNTIL_CLOSE
            self.pause(request.connection.backlogged)
            request.begin_response(response, data, False, False)
            return
        self._release(call, "finished", response.keep_alive and not rest)
        try:
            call.on_end("finished")
        finally:
            request.begin_response(response, data, True, bodiless)

    def _begin_stream(self, call: Call) -> None:
        sent, self.deadline = self.deadline - self.timeout, math.inf
        if (limits := call.streaming) is not None:
            self._stream_timer = StreamTimer(limits, sent, call.request.connection, self._on_stream_expired)

    def _note_activity(self) -> None:
        if self._stream_timer is not None:
            self._stream_timer.heard = monotonic()

    def _on_stream_expired(self, is_idle: bool) -> None:
        self.fail("idle" if is_idle else "too_long")

    def _take_body(self, call: Call, data: bytes, rest: bytes | None) -> None:
        if rest is None:
            call.request.continue_response(data, False)
            return
        self._release(call, "finished", self._keep_alive and not self._until_close and not rest)
        try:
            call.on_end("finished")
        finally:
            call.request.continue_response(data, True)

    def _open_tunnel(self, call: Call, response: Response, data: bytes) -> None:
        if not call.request.upgrade:
            raise BadMessage("it switched protocols unasked")
        if call.request.gone:
            self.fail("abandoned")
            return
        call.on_response(response)
        self._begin_stream(call)
        self._decoder = decoder_for(UNTIL_CLOSE)
        self._until_close, self._chunking = True, False
        self.pause(call.request.connection.backlogged)
        call.request.begin_tunnel(response, data)

    def _take_agent_error(self, call: Call, response: Response, reusable: bool) -> None:
        if refusal := _REFUSALS.get(response.agent_header or b""):
            self._take_refusal(call, refusal, reusable)
        else:
            self.fail("timeout" if response.agent_header == b"timeout" else "died")

    def _take_refusal(self, call: Call, refusal: Refusal, reusable: bool) -> None:
        if call.request.streaming or call.request.gone:
            self.fail("died")
            return
        self._release(call, None, reusable)
        call.on_refused(refusal)

    def _release(self, call: Call, outcome: Outcome | None, reusable: bool, cut: bool = False) -> None:
        """`cut`: the response's end has not been seen."""
        if self.paused:
            self.pause(False)
        if self._stream_timer is not None:
            self._stream_timer.cancel()
            self._stream_timer = None
        self.call = self._decoder = call.request.relay = None
        call.request.connection.relay_full = False
        if outcome is not None:
            call.request.on_gone = None
        self._return_to_pool(outcome, reusable and self._sent_all and not self._full, cut)

    def _return_to_pool(self, outcome: Outcome | None, reusable: bool, cut: bool) -> None:
        if not reusable:
            self.transport.abort()
        self.pool.release(self, outcome, reusable)
