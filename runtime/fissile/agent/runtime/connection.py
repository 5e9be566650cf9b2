"""A connection from an agent to its runtime, whose bytes are not trusted to belong to the call that is waiting.

Invariant: a reply is relayed only if it is the first on its connection, or carries its call's token. So a connection
is used again only after a reply that did, and any other server gets a connection for each call.
"""

import asyncio
import itertools
import os
from typing import TYPE_CHECKING

from fissile.http.heads import AGENT_HEADER, CHUNKED, BadMessage, Response
from fissile.http.proxy.calls import Call, Outcome
from fissile.http.proxy.connection import UpstreamConnection

if TYPE_CHECKING:
    from fissile.agent.runtime.pool import RuntimePool

_TOKEN_FIELD = AGENT_HEADER + b": %b\r\n"
# A runtime can outlive its agent, so the count starts anywhere.
_numbers = itertools.count(int.from_bytes(os.urandom(6)))


class RuntimeConnection(UpstreamConnection):
    pool: "RuntimePool"

    def __init__(self, pool: "RuntimePool") -> None:
        super().__init__(pool)
        self.token = b""
        self.closed = asyncio.Event()
        self._is_new = True
        self._code_goes_on = self._peer_closed = False

    def transmit(self, call: Call, own_fields: bytes) -> None:
        # No server is asked to close: some would end a stream by closing, and one that broke off would look whole.
        if self.pool.echoes:
            self.token = b"%x" % next(_numbers)
            own_fields += _TOKEN_FIELD % self.token
        UpstreamConnection.transmit(self, call, own_fields)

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
            words = self._words_of(response, is_new)
            if b"refused" in words:
                self.pool.condemn("the runtime could not take a call")
                self._take_refusal(call, "gone", reusable=False)
                return
            self._code_goes_on = b"more" in words and self.pool.lists_calls
            if b"retire" in words:
                self.pool.condemn("the runtime said that it is unfit for more calls")
        elif response.length == CHUNKED and call.request.method == b"HEAD" and not self.pool.lists_calls:
            self._code_goes_on = True  # Some servers run a stream whose body nobody gets.
        UpstreamConnection._take_response(self, call, response, data)

    def _words_of(self, response: Response, is_new: bool) -> list[bytes]:
        """What follows the token. A first reply may lack one: the server's library wrote it, or nothing was read."""
        words = (response.agent_header or b"").split(b" ")
        if words[0] == self.token:
            return words[1:]
        if not is_new or response.agent_header not in (None, b"refused"):
            raise BadMessage("the reply is not that of the call that was sent")
        response.keep_alive = False
        return words

    def _let_go(self, outcome: Outcome | None, reusable: bool, cut: bool) -> None:
        if cut or self._code_goes_on:
            self._part(outcome)
            reusable = False
        elif not (reusable and self.token):
            if not self.pool.may_leave_port_waiting():
                self.reset()
            self.transport.abort()
            reusable = False
        self.pool.release(self, outcome, reusable)

    def _part(self, outcome: Outcome | None) -> None:
        """Ends a connection whose call's code may still be running."""
        pool = self.pool
        if outcome == "died" and self._peer_closed:
            pool.check_runtime()
        elif outcome != "timeout" and (pool.lists_calls or not self._peer_closed):
            pool.hold_slot(self)
            if not pool.lists_calls:
                # Only a write or a close will show that the code has moved on. Either ends the connection.
                self.write_eof()
                return
        self.transport.abort()
