"""Makes one attempt of a stored call, through this router's own Backend."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from time import monotonic

from fissile.base.units import MIB
from fissile.http.channel import WriteBatch
from fissile.http.heads import FieldFilter
from fissile.http.proxy.calls import CANCELLABLE
from fissile.http.server.streams import InnerRequest, ResponseCut
from fissile.model.invoking import ATTEMPT_HEADER, DEPTH_HEADER, ID_HEADER
from fissile.protocol.invocations import ID_PREFIX, Attempt
from fissile.services.router.balancing.backends import Backends, TargetCache, series_of
from fissile.services.router.balancing.call import Call
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.invocations.database import INLINE_BYTES, BodyTooLarge, Database, PayloadGone
from fissile.services.router.invocations.retries import Ending, Verdict, retry_after
from fissile.services.router.messages import failures
from fissile.services.router.messages.origins import Origin
from fissile.services.router.routing.addresses import Addresses
from fissile.state.base import StateUnavailable
from fissile.state.records import Body, Invocation, StoredResponse

MAX_ERROR = 1000

_OWN_FIELDS = f"{ID_HEADER}: {ID_PREFIX}%b\r\n{ATTEMPT_HEADER}: %d\r\n{DEPTH_HEADER}: %d\r\n".encode() + CANCELLABLE
_FUNCTIONS_FAULT = (failures.START_FAILED.message, failures.NO_FUNCTION.message)
_without_ours = FieldFilter([b"x-fission-request-id", b"x-fission-invocation-id", b"x-fissile-state"])


def attempt_of(call: Call) -> Attempt:
    """Of a call that has ended. Its time includes the wait for a worker."""
    seconds, endpoint = monotonic() - call.began, getattr(call, "endpoint", None)
    attempt = Attempt(started_at=round(time.time() - seconds, 6), seconds=round(seconds, 6), status=call.status)
    if endpoint:
        attempt.revision, attempt.worker = call.revision, endpoint.name.rpartition("/")[2]
    if call.failure:
        attempt.error, attempt.traceback = call.failure.message, call.detail[-4 * MAX_ERROR :]
    elif not 200 <= call.status < 300:
        attempt.error, attempt.traceback = _cause(call.detail) or responded(call.status), call.detail
    return attempt


def responded(status: int) -> str:
    return f"the function responded {status}"


def _cause(traceback: str) -> str:
    """The line that names the exception: in Python the first that follows the last frame, and in Node the first."""
    lines = traceback.splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    start = frames[-1] if frames else int(traceback.startswith("Traceback"))
    return next((line for line in lines[start:] if line[:1].strip()), "")[:MAX_ERROR]


@dataclass(slots=True, eq=False)
class OpenAttempt:
    invocation: Invocation
    renewed: float
    task: asyncio.Task[object] = field(init=False)
    call: Call | None = None

    @property
    def is_sent(self) -> bool:
        """Whether the function may have seen it."""
        return hasattr(self.call, "endpoint")

    def on_call(self, call: Call) -> None:
        self.call, call.is_async, call.is_recorded = call, True, True
        call.continue_request(self.invocation.terms.request_id.encode())


@dataclass(eq=False)
class Attempts:
    database: Database
    backends: Backends
    fdk: FdkGateway
    addresses: Addresses

    def __post_init__(self) -> None:
        self._by_name = TargetCache(self.backends, "", None)
        self._batch = WriteBatch(asyncio.get_running_loop())

    async def make(self, attempt: OpenAttempt, silent_seconds: float) -> Ending:
        """Cancelling this stops the function's code. A response may pause for `silent_seconds`."""
        call, stored = attempt.invocation, attempt.invocation.request
        assert stored
        ours = _OWN_FIELDS % (call.id.encode(), call.progress.attempts + 1, call.terms.depth)
        fields = stored.fields + (call.credentials or b"") + ours
        request = InnerRequest(call.terms.method.encode(), stored.url, stored.host or b"localhost", fields, self._batch)
        try:
            if not stored.body.payload:
                request.set_body(stored.body.data)
                return await self._exchange(attempt, request, silent_seconds)
            return await self._stream(attempt, request, stored.body, silent_seconds)
        except PayloadGone:
            return Ending("unusable", "its body is no longer in storage")
        except BodyTooLarge:
            return _lost(attempt, "unusable", f"the response exceeds {self.database.settings.body_mib} MiB")
        except ResponseCut:
            return _lost(attempt, "responded", "the response broke off")
        except StateUnavailable:
            return _lost(attempt, "interrupted" if attempt.is_sent else "undelivered", "storage was down or full")
        finally:
            request.close()

    async def _stream(self, attempt: OpenAttempt, request: InnerRequest, body: Body, silent_seconds: float) -> Ending:
        async with self.database.payloads.open(body) as blocks:
            request.expect_body(body.size)
            sending = asyncio.create_task(request.send_body(blocks), name="send a stored body")
            ending = asyncio.create_task(self._exchange(attempt, request, silent_seconds), name="make an attempt")
            try:
                await asyncio.wait([sending, ending], return_when=asyncio.FIRST_COMPLETED)
                if not ending.done():
                    sending.result()
                return await ending
            finally:
                sending.cancel()
                ending.cancel()
                await asyncio.gather(sending, ending, return_exceptions=True)

    async def _exchange(self, attempt: OpenAttempt, request: InnerRequest, silent_seconds: float) -> Ending:
        if not self._start(attempt, request):
            missing = failures.NO_VERSION if attempt.invocation.qualifier else failures.NO_FUNCTION
            return _lost(attempt, "responded", missing.message)
        head = await request.read_response(INLINE_BYTES, silent_seconds)
        call, later = attempt.call, retry_after(head.get(b"retry-after"), time.time()) if head.status >= 400 else 0
        if call is None:  # the gateway to FDKs has refused it
            too_large = head.status == 413
            return Ending("unusable" if too_large else "undelivered", "its body found no room in the router")
        if failure := call.failure:
            is_waiting = failure.component in ("router", "executor") and failure.message not in _FUNCTIONS_FAULT
            return (
                Ending("undelivered", failure.message) if is_waiting else _lost(attempt, "responded", failure.message)
            )
        if request.has_ended and len(request.received) <= INLINE_BYTES:
            body = Body(bytes(request.received), size=len(request.received))
        else:
            limit = self.database.settings.body_mib * MIB
            body = await self.database.payloads.put(attempt.invocation.id, request.blocks(silent_seconds), limit)
        error = "" if 200 <= head.status < 300 else responded(head.status)
        response = StoredResponse(status=head.status, fields=_without_ours(head.fields), body=body)
        return Ending("responded", error, attempt_of(call), response, later)

    def _start(self, attempt: OpenAttempt, request: InnerRequest) -> bool:
        key, stored = attempt.invocation.key, attempt.invocation.request
        if not (stored and self.backends.get(attempt.invocation.target)):
            return False
        target = self._by_name.pick(attempt.invocation.target, request)
        backend = target.backend
        if stored.route:  # its route's series, which a canary reads, if it still has them
            target = replace(target, path=stored.route, shows_details=False)
            if (metrics := self.backends.metrics.find(series_of(target))) is not None:
                target = replace(target, metrics=metrics)
        if backend.is_fdk:
            self.fdk.take(request, target, prepare=attempt.on_call)
            return True
        if backend.preserves_host and request.get(b"x-forwarded-host") is None:  # a destination has no origin
            scheme, host, prefix = self.addresses.of(key, b"")
            request.fields += Origin(scheme, host, (request.peer,)).fields(prefix, is_known=True)
        attempt.on_call(call := Call(request, target, stored.target))
        backend.admit(call)
        return True


def _lost(attempt: OpenAttempt, verdict: Verdict, error: str) -> Ending:
    """An ending with no response to keep."""
    if verdict == "undelivered":
        return Ending(verdict, error)
    record = attempt_of(attempt.call) if attempt.call else Attempt(started_at=attempt.invocation.started)
    record.error = error
    return Ending(verdict, error, record)
