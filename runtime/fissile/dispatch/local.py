"""Calls to a router in the caller's own process, which need no socket and no signature.

The router gets the request that it would have read from a socket, and the caller gets the same replies and errors.
"""

import asyncio
from collections.abc import Callable
from ipaddress import ip_address
from urllib.parse import urlsplit

from fissile.base.aio import move_on_after
from fissile.http import client
from fissile.http.channel import WriteBatch
from fissile.http.client import IncompleteReply, NoReply, Reply
from fissile.http.heads import PLAIN_TEXT, Response, status_line
from fissile.http.server.request import Downstream, Request
from fissile.model.schema.fields import Key

_DRAIN_POLL_SECONDS = 0.02  # so that the end of a call has nobody to notify

TakeLocal = Callable[[Request, Key], bool]
"""Starts a call to that function. Or it does nothing and returns False, and the call must go to the router's port."""


class LocalClient:
    """Make it on the running loop. Its calls come from the address in `router_url`, as they would on a socket."""

    def __init__(self, take: TakeLocal, router_url: str) -> None:
        try:
            address = str(ip_address(urlsplit(router_url).hostname or ""))
        except ValueError:
            address = "127.0.0.1"
        self._take, self._loop = take, asyncio.get_running_loop()
        # The calls can share it, as their bodies are whole and their replies are never held back.
        self._downstream = Downstream(WriteBatch(self._loop), address.encode(), False)

    async def send(self, function: Key, head: bytes, body: bytes) -> Reply | None:
        """None if the router has not taken it. Raises NoReply."""
        request, batch = _LocalRequest(head, body, self._downstream, self._loop.create_future()), self._downstream.batch
        batch.open_requests += 1
        try:
            return await request.reply if self._start(request, function) else None
        finally:
            batch.open_requests -= 1
            request.close()

    async def drain(self, seconds: float) -> None:
        """Waits for the open calls to end, for at most that long."""
        async with move_on_after(seconds):
            while self._downstream.batch.open_requests:
                await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _start(self, request: "_LocalRequest", function: Key) -> bool:
        try:
            return self._take(request, function)
        except Exception:
            self._downstream.on_handler_error()
            request.respond(500, b"internal error\n", PLAIN_TEXT)
            return True


class _LocalRequest(Request):
    __slots__ = ("_head", "_is_whole", "_received", "_silence", "reply")

    def __init__(self, head: bytes, body: bytes, downstream: Downstream, reply: asyncio.Future[Reply]) -> None:
        super().__init__(head, downstream)
        self.body, self.length, self.reply = body, len(body), reply
        self._is_whole = False
        self._silence: asyncio.TimerHandle | None = None

    def respond(self, status: int, body: bytes = b"", fields: bytes = b"") -> None:
        if self.responded:
            self._fail(IncompleteReply("the response was cut before it ended"))
            return
        bodiless = status in (204, 304) or self.method == b"HEAD"
        head = Response(b"%b\r\n%b\r\n" % (status_line(status), fields))
        self.begin_response(head, b"" if bodiless else body, True, bodiless)

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded = True
        if last and len(data) <= client.MAX_REPLY_BYTES:
            self._is_whole = True
            self._finish(Reply(response, data))
        else:
            self._head, self._received = response, bytearray()
            self.continue_response(data, last)

    def continue_response(self, data: bytes, last: bool) -> None:
        if self.reply.done():
            return
        self._received += data
        self._is_whole = last
        if len(self._received) > client.MAX_REPLY_BYTES:
            self._finish(Reply(self._head, bytes(self._received[: client.MAX_REPLY_BYTES]), is_truncated=True))
        elif last:
            self._finish(Reply(self._head, bytes(self._received)))
        else:
            # Until now the function's timeout was the limit.
            if self._silence:
                self._silence.cancel()
            error = NoReply(f"nothing came for {client.SILENT_SECONDS} s")
            self._silence = self.reply.get_loop().call_later(client.SILENT_SECONDS, self._fail, error)

    def close(self) -> None:
        """Before the response's end, this is a client that leaves."""
        if self._silence:
            self._silence.cancel()
        if self._is_whole:
            self.relay = self.on_gone = None
        else:
            self.abandon()

    def _finish(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)

    def _fail(self, error: NoReply) -> None:
        if not self.reply.done():
            self.reply.set_exception(error)
