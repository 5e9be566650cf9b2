"""A call to an FDK function, translated to and from Fn's container contract."""

import time
from collections.abc import Callable
from typing import Literal

from fissile.http.heads import JSON, Response
from fissile.http.server.request import Downstream, Request
from fissile.protocol.invocations import parse_id
from fissile.services.router.balancing.call import Call, RouteTarget
from fissile.services.router.fdk import messages
from fissile.services.router.fdk.messages import FnFailure, error_body
from fissile.services.router.messages.failures import Failure
from fissile.services.router.messages.headers import log_id_field, response_fields, shown_id

EntryPoint = Literal["invoke", "trigger", "other"]
"""How the call arrived. `other` is a route outside `/t`, or a call by name: those keep the platform's own errors."""


class BufferedRequest(Request):
    """What an FDK is sent in place of the client's request. Its body and its reply are buffered whole.

    `on_reply` gets a status, a body and header lines, once. The body is None if it passed `limit`.
    """

    __slots__ = ("_head", "_limit", "_on_reply", "_reply")

    def __init__(self, client: Request, limit: int, on_reply: Callable[[int, bytes | None, bytes], None]) -> None:
        downstream = Downstream(client.connection.batch, client.peer, client.connection.is_tls)
        super().__init__(b"POST /call HTTP/1.1\r\nHost: localhost\r\n\r\n", downstream)
        self.target, self.host, self.fields = client.target, client.host, client.fields
        self.body, self.length = bytes(client.body), len(client.body)
        self._limit = limit
        self._on_reply: Callable[[int, bytes | None, bytes], None] | None = on_reply
        self._reply = bytearray()

    def respond(self, status: int, body: bytes | None = b"", fields: bytes = b"") -> None:
        on_reply, self._on_reply, self._reply = self._on_reply, None, bytearray()
        if on_reply is not None:
            on_reply(status, body, fields)

    def begin_response(self, response: Response, data: bytes, last: bool, bodiless: bool) -> None:
        self.responded, self._head = True, response
        self.continue_response(data, last)

    def continue_response(self, data: bytes, last: bool) -> None:
        if max(self._head.length, len(self._reply) + len(data)) > self._limit:
            self.respond(self._head.status, None, self._head.fields)
            self.abandon()
            return
        self._reply += data
        if last:
            self.respond(self._head.status, bytes(self._reply), self._head.fields)

    def abandon(self) -> None:
        self._on_reply = None
        super().abandon()


class FdkCall(Call):
    __slots__ = ("_call_id", "_client", "_entry", "_error", "_method", "_reply_limit")

    def __init__(
        self, client: Request, route_target: RouteTarget, parameters: bytes, entry: EntryPoint, reply_limit: int
    ) -> None:
        self._call_id = b""
        super().__init__(client, route_target, b"/call", parameters)
        self._client = client
        self._entry, self._reply_limit, self._error = entry, reply_limit, ""
        self._method = client.method
        invocation = parse_id((client.get(b"x-fission-invocation-id") or b"").decode("latin-1"))
        self._call_id = messages.call_id_field(invocation or "")
        if entry == "invoke":
            fields = messages.without_call_fields(self._fields)
        else:
            is_https = b"\nx-forwarded-proto: https\r" in b"\n" + self._fields.lower()
            url = b"%b://%b%b" % (b"https" if is_https else b"http", client.host, client.target)
            # Our own Python server finds the function by these, and marks its log lines.
            ours = b"%bX-Fission-Request-Id: %b\r\n" % (route_target.backend.fields, shown_id(self.id))
            fields = messages.http_fields(self._fields, client.method, url) + ours + log_id_field(self.id)
        self._fields = fields + self._call_id
        self.request = BufferedRequest(client, reply_limit, self._on_reply)
        client.body, client.on_gone = b"", self.request.abandon

    @property
    def fields(self) -> bytes:
        """Read as the call is written to a worker, which is when its time starts."""
        if not self._call_id:  # an observer, while the call is being made
            return self._fields
        return self._fields + messages.deadline_field(time.time() + self.timeout)

    @fields.setter
    def fields(self, fields: bytes) -> None:
        self._fields = fields

    def on_response(self, response: Response) -> None:
        self.take_traceback(response)
        reply = messages.read_reply(response, as_http=self._entry in ("trigger", "other"))
        self._error = reply.error
        response.status, response.fields = reply.status, JSON if reply.error else reply.fields
        super().on_response(response)

    def fail(self, failure: Failure, detail: str = "") -> None:
        self._error = ""
        super().fail(failure if self._entry == "other" else FnFailure.of(failure), detail)

    def _end(self, default_status: int) -> None:
        self.request.method = self._method  # the access log reads it now
        super()._end(default_status)

    def _on_reply(self, status: int, body: bytes | None, fields: bytes) -> None:
        client = self._client
        if self._error:
            body = error_body(self._error)
        elif body is None:
            status, body = 502, error_body(f"the function's reply is over {self._reply_limit} bytes")
            fields = response_fields(JSON, client, self.id, self.route_target.cors)
        client.respond(status, body, fields + self._call_id)
