"""The proxy's pool of keep-alive connections to one address. It also enforces the calls' timeouts.

A peer may close an idle connection just as a request is written to it. Nothing then shows whether the request was
read, so it cannot be sent again. The pool avoids that race: it reuses a connection only for `reuse_seconds`, which
its owner sets below the peer's own limit.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from mypy_extensions import mypyc_attr

from fissile.base.aio import Deadline
from fissile.http.proxy.calls import Call, Outcome
from fissile.http.proxy.connection import UpstreamConnection
from fissile.http.sockets import CONNECT_SECONDS, Address, ClientTls, connect, enable_keepalive


@mypyc_attr(allow_interpreted_subclasses=True)
class ConnectionPool:
    def __init__(
        self,
        address: Address,
        *,
        reuse_seconds: float,
        to_agent: bool = False,
        on_release: Callable[[Outcome | None], None] | None = None,
        tls: ClientTls | None = None,
    ) -> None:
        """`on_release` runs when a call stops counting, before its sender hears of it; None stands for a refusal."""
        self.to_agent = to_agent
        self.busy: set[UpstreamConnection] = set()
        """One for each call in progress."""
        self.last_used = monotonic()
        self._address = address
        self._reuse_seconds = reuse_seconds
        self._on_release = on_release
        self._tls = tls
        self._idle: list[UpstreamConnection] = []
        self._connecting: dict[UpstreamConnection, asyncio.Task[None]] = {}
        self._closed = False
        # One timer serves every deadline: it is set for the earliest, and is left alone when that call ends.
        self._timer = Deadline(self._expire)
        self._timer_due = math.inf

    def send(self, call: Call, own_fields: bytes, timeout: float) -> None:
        """`own_fields` are this hop's header lines. `timeout` runs from the request's end to the response's head."""
        now = monotonic()
        request = call.request
        # A library that takes over a runtime's socket writes its own head, which is trusted only as the first.
        while self._idle and not request.gone and (self.to_agent or not request.upgrade):
            connection = self._idle.pop()
            if now - connection.idle_since >= self._reuse_seconds or connection.transport.is_closing():
                connection.transport.abort()
                continue
            self.busy.add(connection)
            self._start(connection, call, own_fields, timeout, now)
            return
        request.relay = connection = self._new_connection()
        self.busy.add(connection)
        self._connecting[connection] = asyncio.create_task(self._connect(connection, call, own_fields, timeout))

    def close(self) -> None:
        """Closes idle connections now, and the others as their calls end."""
        self._closed = True
        while self._idle:
            self._idle.pop().transport.abort()
        if not self.busy:
            self._set_timer(math.inf)

    def fail_all(self) -> None:
        for connection in list(self.busy):
            connection.fail("died")

    def release(self, connection: UpstreamConnection, outcome: Outcome | None, reusable: bool) -> None:
        self.busy.discard(connection)
        self.last_used = connection.idle_since = monotonic()
        if reusable:
            self._idle.append(connection)
        if self._closed:
            self.close()
        if self._on_release is not None:
            self._on_release(outcome)

    def forget(self, connection: UpstreamConnection) -> None:
        if connection in self._idle:
            self._idle.remove(connection)

    def _new_connection(self) -> UpstreamConnection:
        return UpstreamConnection(self)

    def _start(self, connection: UpstreamConnection, call: Call, own_fields: bytes, timeout: float, now: float) -> None:
        connection.timeout = timeout
        connection.deadline = deadline = now + timeout
        if deadline < self._timer_due:
            self._set_timer(deadline)
        connection.transmit(call, own_fields)

    async def _connect(self, connection: UpstreamConnection, call: Call, own_fields: bytes, timeout: float) -> None:
        try:
            connected = not call.request.gone and await self._open(connection)
        finally:
            del self._connecting[connection]
            call.request.relay = None
        if call.request.gone:
            self.release(connection, "abandoned", connected)
            call.on_end("abandoned")
        elif connected:
            self._start(connection, call, own_fields, timeout, monotonic())
        else:
            self.release(connection, None, False)
            call.on_refused("unreachable")

    async def _open(self, connection: UpstreamConnection) -> bool:
        try:
            await connect(connection, self._address, CONNECT_SECONDS, self._tls)
        except OSError:
            return False
        if connection.transport.is_closing():
            connection.transport.abort()
            return False
        if self.to_agent:
            enable_keepalive(connection.transport.get_extra_info("socket"))
        return True

    def _set_timer(self, due: float) -> None:
        self._timer.cancel()
        self._timer_due = due
        if due != math.inf:
            self._timer.after(max(0.001, due - monotonic()))

    def _expire(self) -> None:
        now = monotonic()
        while self._idle and now - self._idle[0].idle_since >= self._reuse_seconds:
            self._idle.pop(0).transport.abort()
        try:
            for connection in list(self.busy):
                if connection.deadline <= now:
                    connection.expire(now)
        finally:
            idle = [connection.idle_since + self._reuse_seconds for connection in self._idle[:1]]
            self._set_timer(min([*idle, *(connection.deadline for connection in self.busy)], default=math.inf))
