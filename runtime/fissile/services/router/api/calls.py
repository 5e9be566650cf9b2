"""`/v1/call/NAME`: a call to a function of the caller's namespace, which needs no route."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

from fissile.http.channel import WriteBatch
from fissile.http.heads import FieldFilter
from fissile.http.server.request import Request
from fissile.http.server.streams import InnerRequest, ResponseCut
from fissile.model import invoking
from fissile.model.names import function_of
from fissile.model.schema.fields import Key
from fissile.protocol.gateway import MAX_BODY_BYTES
from fissile.protocol.invocations import ID_PREFIX
from fissile.services.router.api.lineage import Waits, check_depth, lineage_of
from fissile.services.router.api.messages import ApiError, ApiReply, ApiRequest, Route, bad_request
from fissile.services.router.balancing.call import Call, Observer
from fissile.services.router.invocations.acceptor import Acceptance
from fissile.services.router.invocations.attempts import attempt_of
from fissile.services.router.invocations.options import asks_for_async
from fissile.services.router.invocations.service import Invocations
from fissile.state.records import new_id

SILENT_SECONDS = 3600

_QUERY = re.compile(rb"[^\x00-\x20\x7f]*")
# The callee is told these afresh, or they belong to the platform's own triggers.
_without_callers = FieldFilter(
    [name.encode() for name in (invoking.TRIGGER_HEADER, invoking.RUN_HEADER, invoking.MESSAGE_HEADER)],
    prefixes=[b"x-fission-invocation-"],
)
_without_ours = FieldFilter([b"x-fissile-cause", b"x-fissile-traceback", b"x-fissile-error", b"x-fission-component"])


class Starter(Protocol):
    def __call__(
        self, request: Request, key: Key, target: bytes, *, extra: bytes, depth: int, source: str, prepare: Observer
    ) -> None:
        """Starts a call by name, as a trigger's. `extra` holds header lines for a synchronous one."""


@dataclass(eq=False)
class CallsApi:
    invocations: Invocations
    waits: Waits
    start: Starter

    def __post_init__(self) -> None:
        self._batch = WriteBatch(asyncio.get_running_loop())

    def routes(self) -> list[Route]:
        return [Route("*", r"/v1/call/([-.a-z0-9]{1,253}(?::[-.a-z0-9]{1,253})?)(/.*)?", self._call)]

    async def _call(self, request: ApiRequest, name: str, subpath: str | None) -> ApiReply:
        head, caller, lineage = request.head, request.caller, lineage_of(request)
        key, is_async = (caller.namespace, name), asks_for_async(head)
        check_depth(lineage, name, self.invocations.database.settings.max_depth)
        # A user's own query names the namespace.
        query = head.target.partition(b"?")[2] if caller.function else request.query.get("query", "").encode()
        if not _QUERY.fullmatch(query):
            raise bad_request("the query has a space or a control character in it")
        target = (subpath or "/").encode("latin-1") + (query and b"?" + query)
        url = invoking.function_path(*key).encode() + target
        inner = InnerRequest(head.method, url, b"localhost", _without_callers(head.fields), self._batch)
        calls: list[Call] = []
        invocation_id = new_id(time.time())
        extra = lineage.fields + f"{invoking.HISTORY_HEADER}: {invocation_id}\r\n".encode()

        def prepare(call: Call) -> None:
            calls.append(call)
            call.is_recorded = True
            if isinstance(acceptance := call.route_target.backend, Acceptance):
                acceptance.parent = lineage.parent
            if lineage.log_id:
                call.continue_request(lineage.log_id)

        try:
            function = key[0], function_of(name)
            with self.waits.waiting_for(function, 0 if is_async else self.invocations.capacity(function), lineage):
                inner.set_body(request.body)
                trigger = f"function/{caller.function}" if caller.function else ""
                self.start(inner, key, target, extra=extra, depth=lineage.depth, source=trigger, prepare=prepare)
                response = await inner.read_response(MAX_BODY_BYTES, SILENT_SECONDS)
        except ResponseCut:
            raise ApiError(502, "response_cut", f"the response of {name!r} broke off") from None
        finally:
            inner.close()
        if len(inner.received) > MAX_BODY_BYTES:
            raise ApiError(502, "too_large", f"the response of {name!r} exceeds {MAX_BODY_BYTES} bytes")
        fields = _without_ours(response.fields)
        if response.status >= 400 and calls and not is_async:
            fields += self._record(calls[0], invocation_id, lineage.parent)
        source, component = response.get(b"x-fissile-error") or b"", response.get(b"x-fission-component") or b""
        return ApiReply(response.status, bytes(inner.received), fields, source, component)

    def _record(self, call: Call, invocation_id: str, parent: str) -> bytes:
        """Header lines that tell the caller why the call failed, and its id in the history."""
        attempt = attempt_of(call)
        self.invocations.history.add_failure(call, invocation_id, parent)
        return (
            f"{invoking.ID_HEADER}: {ID_PREFIX}{invocation_id}\r\n"
            f"X-Fissile-Cause: {quote(attempt.error)}\r\nX-Fissile-Traceback: {quote(attempt.traceback)}\r\n"
        ).encode()
