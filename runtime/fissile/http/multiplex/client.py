"""A router's end of a multiplexed connection. It keeps the contract of `http.proxy.calls`.

Invariants:
- Once a call is sent, only an ERROR frame or a GOAWAY can turn its result into a refusal.
- It always reads. A slow client holds back its own response alone, by getting no more window for it.
- A call whose client left stays open, and so keeps its slot, until the function responds or times out.
- An agent runs in a tenant's pod, so each response is checked before a client gets any of it.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import Final

from fissile.base.aio import Deadline
from fissile.http.channel import Channel
from fissile.http.heads import END_OF_HEAD, BadMessage, Response
from fissile.http.limits import RESPONSE_HEAD_BYTES
from fissile.http.multiplex.frames import (
    CALL,
    CANCEL,
    DATA,
    ERROR,
    GOAWAY,
    LAST_DATA,
    MAX_FRAME_BYTES,
    PING,
    RESPONSE,
    UPGRADE,
    WHOLE_RESPONSE,
    WINDOW_BYTES,
    WINDOW_UPDATE,
    FrameReader,
    FrameWriter,
    match_response_fields,
)
from fissile.http.proxy.calls import Call, Outcome, Refusal, is_cancellable
from fissile.http.proxy.streams import StreamTimer

log = logging.getLogger(__name__)

CALLS_AFTER_BULK: Final = 16
"""Frames cost a large body more than they save, and would wait behind it. So this many calls then go another way."""

_REFUSALS: Final[dict[bytes, Refusal]] = {b"busy": "busy", b"gone": "gone", b"unreachable": "unreachable"}


class FramedResponse(Response):
    __slots__ = ()

    def __init__(self, status: int, length: int, fields: bytes) -> None:
        # The base's constructor would parse a head.
        self.status = status
        self.length = length
        self.fields = fields
        self.keep_alive = True
        self.upgrade = self.agent_header = None


class Stream:
    """One call on the connection, and its request's Relay."""

    __slots__ = (
        "call",
        "deadline",
        "has_begun",
        "length",
        "number",
        "received",
        "sent",
        "timer",
        "tunnel",
        "unacknowledged",
    )

    def __init__(self, tunnel: "ClientTunnel", number: int, call: Call, sent: float, deadline: float) -> None:
        self.tunnel = tunnel
        self.number = number
        self.call = call
        self.sent = sent
        self.deadline = deadline
        self.timer: StreamTimer | None = None
        self.has_begun = False
        self.length = 0  # of the response's body; negative if it announced none
        self.received = self.unacknowledged = 0

    def on_request_body(self, data: bytes, last: bool) -> None:
        """The whole body went with the head."""

    def on_client_backlog(self, full: bool) -> None:
        """It also runs after each part of the response."""
        if self.timer is not None:
            self.timer.heard = monotonic()
        if not full and self.unacknowledged >= WINDOW_BYTES // 4:
            self.tunnel.writer.signal(WINDOW_UPDATE, self.number, self.unacknowledged)
            self.unacknowledged = 0

    def on_client_gone(self) -> None:
        if self.has_begun or is_cancellable(self.call.fields):
            self.tunnel.fail(self, "abandoned")

    def begin(self) -> None:
        self.has_begun, self.deadline = True, math.inf
        if (limits := self.call.streaming) is not None:
            self.timer = StreamTimer(limits, self.sent, self.call.request.connection, self._on_expired)

    def _on_expired(self, is_idle: bool) -> None:
        self.tunnel.fail(self, "idle" if is_idle else "too_long")

    def count(self, size: int, last: bool) -> None:
        """Raises BadMessage if that much more of the body breaks its length or its window."""
        self.unacknowledged += size
        self.received += size
        if self.received > WINDOW_BYTES and size > WINDOW_BYTES // 4:
            self.tunnel.calls_to_skip = CALLS_AFTER_BULK
        if 0 <= self.length < self.received or (last and self.received < self.length):
            raise BadMessage("the body does not have its announced length")
        if self.unacknowledged > WINDOW_BYTES + MAX_FRAME_BYTES:
            raise BadMessage("the body exceeds its window")


class ClientTunnel(Channel):
    def __init__(self, offer: bytes, idle_seconds: float, on_release: Callable[[Outcome | None], None]) -> None:
        """`offer` is the request to upgrade. `on_release` is as for a ConnectionPool."""
        super().__init__()
        self.streams: dict[int, Stream] = {}
        self.writer = FrameWriter(self.write)
        self.answered = asyncio.Event()
        self.is_open = False  # upgraded, and neither side has said that it is closing
        self.is_backlogged = False
        self.calls_to_skip = 0
        self.heard = 0.0  # when the agent last sent anything, or last owed nothing
        self._offer, self._idle_seconds, self._on_release = offer, idle_seconds, on_release
        self._answer = b""
        self._is_upgraded = False
        self._pinged = 0.0
        self._reader = FrameReader()
        self._newest = 0
        self._timer = Deadline(self._expire)
        self._timer_due = math.inf

    def send(self, call: Call, head: bytes, timeout: float, now: float) -> None:
        streams, request = self.streams, call.request
        if not streams:
            self.heard = now
        self._newest = number = self._newest + 1
        deadline = now + timeout
        request.relay = streams[number] = Stream(self, number, call, now, deadline)
        if deadline < self._timer_due:
            self._set_timer(deadline)
        self.writer.add(CALL, number, 0, 0, head, request.body, request.connection.batch.open_requests <= 1)

    def ping(self) -> None:
        """Asks for a sign of life, unless it has asked since the last."""
        if self._pinged <= self.heard:
            self._pinged = monotonic()
            self.writer.signal(PING, 0)

    def close(self) -> None:
        """Takes no more calls, and closes when the open ones have ended."""
        self.is_open = False
        if not self.streams:
            self.transport.abort()

    def fail(self, stream: Stream, outcome: Outcome) -> None:
        if stream.number in self.streams:
            if outcome == "died" and stream.call.request.gone:
                outcome = "abandoned"
            self.writer.signal(CANCEL, stream.number)
            self._release(stream, outcome)
            stream.call.on_end(outcome)

    def fail_all(self) -> None:
        self.is_open = False
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.write(self._offer)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self.answered.set()
        self._set_timer(math.inf)
        for stream in list(self.streams.values()):
            self.fail(stream, "died")

    def pause_writing(self) -> None:
        self.is_backlogged = True

    def resume_writing(self) -> None:
        self.is_backlogged = False

    def data_received(self, data: bytes) -> None:
        self.heard = monotonic()
        try:
            frames = self._reader.feed(data if self._is_upgraded else self._take_answer(data))
        except BadMessage as error:
            if self._is_upgraded:
                log.warning("an agent sent malformed frames: %s", error)
            self.fail_all()
            return
        for kind, number, status, length, head, body in frames:
            stream = self.streams.get(number)
            if kind == GOAWAY:
                self._take_goaway(number)
            elif stream is not None:  # Otherwise it is a PING, or it crossed a CANCEL.
                try:
                    self._take_frame(stream, kind, status, length, head, body)
                except BadMessage as error:
                    log.warning("an agent sent a malformed response: %s", error)
                    self.fail(stream, "died")
                except Exception:  # The other calls have no part in it.
                    log.exception("a response could not be relayed")
                    self.fail(stream, "died")
                    stream.call.request.connection.reject(500, "internal error")

    def _take_answer(self, data: bytes) -> bytes:
        """Returns what follows the answer to the offer."""
        self._answer += data
        head, found, rest = self._answer.partition(END_OF_HEAD)
        if not found and len(head) < RESPONSE_HEAD_BYTES:
            return b""
        if not found or (answer := Response(head + found)).status != 101 or answer.upgrade != UPGRADE:
            raise BadMessage("the upgrade was declined")
        self._answer = b""
        self.is_open = self._is_upgraded = True
        self.answered.set()
        self._set_timer(self.heard + self._idle_seconds)
        return rest

    def _take_frame(self, stream: Stream, kind: int, status: int, length: int, head: bytes, body: bytes) -> None:
        if stream.has_begun:
            if kind in (DATA, LAST_DATA):
                self._take_data(stream, body, kind == LAST_DATA)
            else:
                self.fail(stream, "died")
        elif kind in (WHOLE_RESPONSE, RESPONSE):
            if not 200 <= status <= 999 or match_response_fields(head) is None:
                raise BadMessage("its status or its headers are not valid")
            self._take_response(stream, FramedResponse(status, length, head), body, kind == WHOLE_RESPONSE)
        elif kind == ERROR and head in _REFUSALS:
            self._refuse(stream, _REFUSALS[head])
        else:
            self.fail(stream, "timeout" if kind == ERROR and head == b"timeout" else "died")

    def _take_response(self, stream: Stream, response: Response, data: bytes, last: bool) -> None:
        call = stream.call
        request = call.request
        bodiless = request.method == b"HEAD" or response.status in (204, 304)
        if bodiless:
            if not last:
                raise BadMessage("it must have no body")
            data = b""
        elif not last or response.length != len(data):
            stream.length = response.length
            stream.count(len(data), last)
        if request.gone:
            self.fail(stream, "abandoned")
            return
        call.on_response(response)
        if not last:
            stream.begin()
            request.begin_response(response, data, False, False)
            stream.on_client_backlog(request.connection.backlogged)
            return
        self._release(stream, "finished")
        try:
            call.on_end("finished")
        finally:
            request.begin_response(response, data, True, bodiless)

    def _take_data(self, stream: Stream, data: bytes, last: bool) -> None:
        request = stream.call.request
        stream.count(len(data), last)
        if not last:
            request.continue_response(data, False)
            stream.on_client_backlog(request.connection.backlogged)
            return
        self._release(stream, "finished")
        try:
            stream.call.on_end("finished")
        finally:
            request.continue_response(data, True)

    def _take_goaway(self, last_taken: int) -> None:
        self.close()
        for stream in list(self.streams.values()):
            if stream.number > last_taken and not stream.has_begun:
                self._refuse(stream, "busy")

    def _refuse(self, stream: Stream, refusal: Refusal) -> None:
        if stream.call.request.gone:
            self.fail(stream, "abandoned")
        else:
            self._release(stream, None)
            stream.call.on_refused(refusal)

    def _release(self, stream: Stream, outcome: Outcome | None) -> None:
        del self.streams[stream.number]
        if stream.timer is not None:
            stream.timer.cancel()
            stream.timer = None
        request = stream.call.request
        request.relay = None
        if outcome is not None:
            request.on_gone = None
        if not self.is_open:
            self.close()
        self._on_release(outcome)

    def _set_timer(self, due: float) -> None:
        self._timer.cancel()
        self._timer_due = due
        if due != math.inf:
            self._timer.after(max(0.001, due - monotonic()))

    def _expire(self) -> None:
        """One timer serves every deadline, and the close of an idle connection."""
        now = monotonic()
        try:
            for stream in list(self.streams.values()):
                if stream.deadline <= now:
                    self.is_open = False  # An agent reports timeouts itself, so the connection may be dead.
                    self.fail(stream, "timeout")
        finally:
            idle_at = (now if self.streams else self.heard) + self._idle_seconds
            if idle_at <= now:
                self.close()
            else:
                self._set_timer(min([idle_at, *(stream.deadline for stream in self.streams.values())]))
