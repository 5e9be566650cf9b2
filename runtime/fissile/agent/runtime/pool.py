"""The connection pool from an agent to its runtime, and the slots that a revision's calls take.

Invariants:
- A slot is free only when its call's code is. Code that outlives its connection keeps the slot.
- Such code has the function's timeout to end. After that the runtime is marked for restart, as it is by a cancel.
- A reply is relayed only if it is the first on its connection, or carries its call's token. So a connection is used
  again only after a reply that did, and any other server gets a connection for each call.
"""

import asyncio
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable
from time import monotonic

from fissile.agent.call_log import CallLog
from fissile.agent.runtime.server import Runtime
from fissile.http.heads import AGENT_HEADER, CHUNKED, BadMessage, Response
from fissile.http.proxy.calls import Call, Outcome, is_cancellable
from fissile.http.proxy.connection import UpstreamConnection
from fissile.http.proxy.pool import ConnectionPool

log = logging.getLogger(__name__)

REUSE_SECONDS = 60
LONGEST_POLL_SECONDS = 0.5
TIME_WAIT_SECONDS = 60
PORTS_LEFT_WAITING = 5000
MAX_LINGERING_CALLS = 100
"""With no limit on slots: how many calls' code may be overdue while other calls keep the worker in use."""

_TOKEN_FIELD = AGENT_HEADER + b": %b\r\n"
_numbers = itertools.count()


class RuntimeConnection(UpstreamConnection):
    """A connection to a runtime, whose bytes are not trusted to belong to the call that is waiting."""

    def __init__(self, pool: "RuntimePool") -> None:
        super().__init__(pool)
        self._pool = pool
        self.token = b""
        self.closed = asyncio.Event()
        self._is_new = True
        self._code_continues = self._peer_closed = self._is_cancelled = False

    def transmit(self, call: Call, own_fields: bytes) -> None:
        # No server is asked to close: some would end a stream by closing, and one that broke off would look whole.
        if self._pool.echoes:
            self.token = b"%b%x" % (self._pool.token_prefix, next(_numbers))
            own_fields += _TOKEN_FIELD % self.token
        UpstreamConnection.transmit(self, call, own_fields)

    def fail(self, outcome: Outcome) -> None:
        if self.call is not None and outcome in ("timeout", "died"):
            self._pool.call_log.call_failed(self.call, outcome, self.timeout)
        super().fail(outcome)

    def on_client_gone(self) -> None:
        if self.call is not None and is_cancellable(self.call.fields):
            self._is_cancelled = True
            self._pool.call_log.call_cancelled(self.call)
            self._pool.mark_for_restart("a call was cancelled")
        UpstreamConnection.on_client_gone(self)

    def eof_received(self) -> bool:
        self._peer_closed = True
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer_closed = True
        self.closed.set()
        super().connection_lost(exc)

    def _take_response(self, call: Call, response: Response, data: bytes) -> None:
        is_new, self._is_new = self._is_new, False
        if self.token and response.agent_header != self.token:
            flags = self._flags_of(response, is_new)
            if b"refused" in flags:
                self._pool.mark_for_restart("the runtime could not take a call")
                self._take_refusal(call, "gone", reusable=False)
                return
            self._code_continues = b"more" in flags and self._pool.lists_calls
            if b"retire" in flags:
                self._pool.mark_for_restart("the runtime said that it is unfit for more calls")
        elif response.length == CHUNKED and call.request.method == b"HEAD" and not self._pool.lists_calls:
            self._code_continues = True  # Some servers run a stream whose body nobody gets.
        UpstreamConnection._take_response(self, call, response, data)

    def _flags_of(self, response: Response, is_new: bool) -> list[bytes]:
        """What follows the token. A first reply may lack one: the server's library wrote it, or nothing was read."""
        flags = (response.agent_header or b"").split(b" ")
        if flags[0] == self.token:
            return flags[1:]
        if not is_new or response.agent_header not in (None, b"refused"):
            raise BadMessage("the reply is not that of the call that was sent")
        response.keep_alive = False
        return flags

    def _return_to_pool(self, outcome: Outcome | None, reusable: bool, cut: bool) -> None:
        if cut or self._code_continues:
            self._close_unfinished(outcome)
            reusable = False
        elif not (reusable and self.token):
            if not self._pool.may_leave_port_waiting():
                self.reset()
            self.transport.abort()
            reusable = False
        self._pool.release(self, outcome, reusable)

    def _close_unfinished(self, outcome: Outcome | None) -> None:
        """Ends a connection whose call's code may still be running."""
        pool = self._pool
        if outcome == "died" and self._peer_closed:
            pool.check_runtime()
        elif outcome != "timeout" and not self._is_cancelled and (pool.lists_calls or not self._peer_closed):
            pool.hold_slot(self)
            if not pool.lists_calls:
                # Only a write or a close will show that the code has moved on. Either ends the connection.
                self.write_eof()
                return
        self.transport.abort()


class RuntimePool(ConnectionPool):
    def __init__(
        self,
        runtime: Runtime,
        slots: int,
        timeout: float,
        on_release: Callable[[Outcome | None], None],
        mark_for_restart: Callable[[str], None],
        call_log: CallLog,
    ) -> None:
        """`slots` is 0 for no limit. `mark_for_restart` is told why the runtime must take no more calls."""
        super().__init__(runtime.address, reuse_seconds=REUSE_SECONDS, on_release=on_release)
        self.call_log = call_log
        self.echoes = "echo" in runtime.features
        self.lists_calls = self.echoes and "running" in runtime.features
        self.token_prefix = os.urandom(6).hex().encode()  # Random, as a runtime can outlive its agent.
        self.capacity = self._slots = slots or math.inf  # how many connections may be busy
        self._runtime, self._timeout = runtime, timeout
        self._on_slot_freed, self._mark_for_restart = on_release, mark_for_restart
        self._lingering: dict[RuntimeConnection, asyncio.Task[None]] = {}
        self._blocking: set[RuntimeConnection] = set()  # Their code may be holding the server's only thread.
        self._overdue: set[RuntimeConnection] = set()
        self._check: asyncio.Task[bool] | None = None
        self._runtime_is_gone = False
        self._closes, self._closes_since = 0, 0.0

    @property
    def calls(self) -> int:
        return len(self.busy) + len(self._lingering)

    def open_calls(self) -> dict[str, bytes]:
        """The header lines of each, by its token or some other name."""
        return {
            one.token.decode() or f"{id(one):x}": one.call.fields
            for one in self.busy
            if isinstance(one, RuntimeConnection) and one.call is not None
        }

    def release(self, connection: UpstreamConnection, outcome: Outcome | None, reusable: bool) -> None:
        if reusable and not self.echoes:  # It was never used. Left idle, it would block a server with one thread.
            connection.transport.abort()
            reusable = False
        elif outcome is None:
            self.check_runtime()
        ConnectionPool.release(self, connection, outcome, reusable)
        if self._overdue:
            self._give_up_if_due()

    def mark_for_restart(self, reason: str) -> None:
        if not self._runtime_is_gone:
            log.warning("a worker is retired: %s", reason)
            self._mark_for_restart(reason)

    def may_leave_port_waiting(self) -> bool:
        """An orderly close holds a port in TIME_WAIT. A reset holds none, but some servers log each one."""
        now = monotonic()
        if now - self._closes_since > TIME_WAIT_SECONDS:
            self._closes, self._closes_since = 0, now
        self._closes += 1
        return self._closes <= PORTS_LEFT_WAITING or isinstance(self._address, str)

    def hold_slot(self, connection: RuntimeConnection) -> None:
        """Keeps the slot of that connection's call until its code has ended."""
        if self._runtime_is_gone:
            asyncio.get_running_loop().call_soon(connection.transport.abort)
            return
        self._lingering[connection] = asyncio.create_task(self._linger(connection), name="wait for a call's code")
        self._set_blocking(connection, not self.lists_calls)

    def check_runtime(self) -> None:
        """After it hung up, as a process does that is dying or out of descriptors. New calls wait for the result."""
        if not self._runtime_is_gone and self._check is None:
            set_aside, self._idle = self._idle, []
            self._check = asyncio.create_task(self._is_healthy(set_aside), name="check the runtime")

    async def background_work(self) -> list[str]:
        return await self._runtime.background_work(self.token_prefix.decode())

    def stop_waiting(self) -> None:
        """The runtime has ended, and all code with it."""
        self._runtime_is_gone = True
        if self._check is not None:
            self._check.cancel()
        self._free_all(self._lingering)

    def _new_connection(self) -> UpstreamConnection:
        return RuntimeConnection(self)

    async def _open(self, connection: UpstreamConnection) -> bool:
        if (check := self._check) is not None:
            await asyncio.wait([check])
            if check.cancelled() or not check.result():
                return False
        is_open = await super()._open(connection)
        # A restart closes every connection, so checking each new one keeps all calls from an empty server.
        if is_open and not self._runtime.is_still_same():
            connection.transport.abort()
            return False
        return is_open

    async def _is_healthy(self, set_aside: list[UpstreamConnection]) -> bool:
        try:
            if await self._runtime.takes_calls():
                if not self._closed:
                    self._idle[:0], set_aside = set_aside, []
                return True
            if await self._runtime.drops_connections():
                self.mark_for_restart("the runtime could not take a connection")
            return False
        finally:
            self._check = None
            for connection in set_aside:
                connection.transport.abort()

    async def _linger(self, connection: RuntimeConnection) -> None:
        timer = asyncio.get_running_loop().call_later(self._timeout, self._on_overdue, connection)
        try:
            await (self._until_unlisted(connection) if self.lists_calls else self._until_moved_on(connection))
        finally:
            timer.cancel()
        self._free(connection)

    async def _until_unlisted(self, connection: RuntimeConnection) -> None:
        token, pause = connection.token.decode(), 0.002
        while (running := await self._runtime.running_calls()) is None or token in running:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)

    async def _until_moved_on(self, connection: RuntimeConnection) -> None:
        """For a server that cannot be asked: the code has written or closed, and the server attends to others."""
        await self._runtime.until_responsive()
        if not connection.closed.is_set():
            self._set_blocking(connection, False)
            await connection.closed.wait()
            self._set_blocking(connection, True)
            await self._runtime.until_responsive()

    def _set_blocking(self, connection: RuntimeConnection, blocking: bool) -> None:
        (self._blocking.add if blocking else self._blocking.discard)(connection)
        self.capacity = 0 if self._blocking else self._slots - len(self._lingering)

    def _on_overdue(self, connection: RuntimeConnection) -> None:
        self._overdue.add(connection)
        self._give_up_if_due()

    def _give_up_if_due(self) -> None:
        # A Deployment's worker is replaced only when its calls have ended, and one stream could put that off for good.
        costs_nothing = self.capacity == math.inf and len(self._overdue) < MAX_LINGERING_CALLS
        if not (costs_nothing and self.busy):
            self.mark_for_restart(f"a call's code was still running {self._timeout:g} s after its response was over")
            self._free_all(self._overdue)

    def _free_all(self, connections: Iterable[RuntimeConnection]) -> None:
        for connection in list(connections):
            self._lingering[connection].cancel()
            self._free(connection)

    def _free(self, connection: RuntimeConnection) -> None:
        connection.transport.abort()
        del self._lingering[connection]
        self._overdue.discard(connection)
        self._set_blocking(connection, False)
        self.last_used = monotonic()
        self._on_slot_freed(None)
