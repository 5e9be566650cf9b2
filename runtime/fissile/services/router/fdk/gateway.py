"""The gateway to FDK functions: it buffers each request's body within a memory budget, and starts the call."""

import asyncio
from contextlib import suppress

from fissile.base.aio import Signal
from fissile.base.tasks import Background
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.model.fn import TRIGGER_PREFIX
from fissile.services.router.balancing.call import RouteTarget
from fissile.services.router.balancing.queue import BodyBudget
from fissile.services.router.fdk.call import EntryPoint, FdkCall
from fissile.services.router.fdk.messages import FnFailure
from fissile.services.router.messages.failures import NO_FUNCTION, RETRY_SOON, Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.router import RouterLimits

_TOO_MUCH = Failure(429, "router", "too many large bodies are in memory", RETRY_SOON)


class FdkGateway:
    def __init__(self, limits: RouterLimits, responses: LocalResponses, background: Background) -> None:
        self._limits = limits
        self._responses = responses
        self._background = background
        self._too_large = Failure(413, "router", f"the body exceeds {limits.fdk_request_bytes} bytes")
        self._budget = BodyBudget(limits.fdk_bytes_in_all)
        self._detached = 0
        self._none_detached = Signal()

    def take(
        self, request: Request, route_target: RouteTarget, parameters: bytes = b"", entry: EntryPoint | None = None
    ) -> None:
        entry = entry or ("trigger" if route_target.path.startswith(TRIGGER_PREFIX) else "other")
        limits = self._limits
        size = len(request.body) if request.complete else request.length
        reserved = limits.fdk_request_bytes if size < 0 else size if size > HELD_BYTES else 0
        if size > limits.fdk_request_bytes:
            self._reject(request, route_target, entry, self._too_large)
        elif reserved and not self._budget.fits(reserved):
            self._reject(request, route_target, entry, _TOO_MUCH)
        elif request.complete:
            self._start(request, bytes(request.body), route_target, parameters, entry)
        else:
            self._budget.add(reserved)
            reading = self._background.spawn(
                "read a body for an FDK", self._read(request, route_target, parameters, entry)
            )
            reading.add_done_callback(lambda _: self._budget.add(-reserved))

    async def drain(self, seconds: float) -> None:
        """Detached calls have no connection that a server would wait for."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._none_detached.wait_for(lambda: not self._detached), seconds)

    async def _read(self, request: Request, route_target: RouteTarget, parameters: bytes, entry: EntryPoint) -> None:
        with suppress(ClientGone):
            body = await request.read(self._limits.fdk_request_bytes)
            if route_target.backend.epoch < 0:  # it was deleted meanwhile
                self._reject(request, route_target, entry, NO_FUNCTION)
            else:
                self._start(request, body, route_target, parameters, entry)

    def _start(
        self, request: Request, body: bytes, route_target: RouteTarget, parameters: bytes, entry: EntryPoint
    ) -> None:
        call = FdkCall(request, body, route_target, parameters, entry, self._limits.fdk_response_bytes)
        if len(body) > HELD_BYTES:
            self._budget.hold_until_end(call, len(body))
        if entry == "detached":
            self._detached += 1
            call.at_end(self._on_detached_end)
        route_target.backend.admit(call)

    def _reject(self, request: Request, route_target: RouteTarget, entry: EntryPoint, failure: Failure) -> None:
        self._responses.fail(request, failure if entry == "other" else FnFailure.of(failure), route_target.cors)

    def _on_detached_end(self) -> None:
        self._detached -= 1
        if not self._detached:
            self._none_detached.notify()
