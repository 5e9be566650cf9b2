"""Takes requests for FDK functions, and bounds the memory that their bodies hold."""

import asyncio
from contextlib import suppress
from functools import partial

from fissile.base.tasks import Background
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.model.fn import TRIGGER_PREFIX
from fissile.services.router.balancing.call import RouteTarget
from fissile.services.router.fdk.call import Door, FdkCall
from fissile.services.router.fdk.errors import FnFailure
from fissile.services.router.messages.failures import NO_FUNCTION, RETRY_SOON, Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.router import RouterLimits

_TOO_MUCH = Failure(429, "router", "too many large bodies are in memory", RETRY_SOON)


class FdkGateway:
    def __init__(self, limits: RouterLimits, answers: LocalResponses, background: Background) -> None:
        self._limits = limits
        self._answers = answers
        self._background = background
        self._too_large = Failure(413, "router", f"the body exceeds {limits.fdk_request_bytes} bytes")
        self._held_bytes = self._detached = 0
        self._none_detached = asyncio.Event()
        self._none_detached.set()

    def take(self, request: Request, leg: RouteTarget, parameters: bytes = b"", door: Door | None = None) -> None:
        door = door or ("trigger" if leg.path.startswith(TRIGGER_PREFIX) else "other")
        limits = self._limits
        size = len(request.body) if request.complete else request.length
        reserved = limits.fdk_request_bytes if size < 0 else size if size > HELD_BYTES else 0
        if size > limits.fdk_request_bytes:
            self._refuse(request, leg, door, self._too_large)
        elif reserved and self._held_bytes and self._held_bytes + reserved > limits.fdk_bytes_in_all:
            self._refuse(request, leg, door, _TOO_MUCH)
        elif request.complete:
            self._start(request, bytes(request.body), leg, parameters, door)
        else:
            self._hold(reserved)
            reading = self._background.spawn("read a body for an FDK", self._read(request, leg, parameters, door))
            reading.add_done_callback(lambda _: self._hold(-reserved))

    async def drain(self, seconds: float) -> None:
        """Detached calls have no connection that a server would wait for."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._none_detached.wait(), seconds)

    async def _read(self, request: Request, leg: RouteTarget, parameters: bytes, door: Door) -> None:
        with suppress(ClientGone):
            body = await request.read(self._limits.fdk_request_bytes)
            if leg.backend.epoch < 0:  # it was deleted meanwhile
                self._refuse(request, leg, door, NO_FUNCTION)
            else:
                self._start(request, body, leg, parameters, door)

    def _start(self, request: Request, body: bytes, leg: RouteTarget, parameters: bytes, door: Door) -> None:
        call = FdkCall(request, body, leg, parameters, door, self._limits.fdk_response_bytes)
        if len(body) > HELD_BYTES:
            self._hold(len(body))
            call.at_end(partial(self._hold, -len(body)))
        if door == "detached":
            self._count_detached(1)
            call.at_end(partial(self._count_detached, -1))
        leg.backend.admit(call)

    def _refuse(self, request: Request, leg: RouteTarget, door: Door, failure: Failure) -> None:
        self._answers.fail(request, failure if door == "other" else FnFailure.of(failure), leg.cors)

    def _hold(self, size: int) -> None:
        self._held_bytes += size

    def _count_detached(self, change: int) -> None:
        self._detached += change
        (self._none_detached.clear if self._detached else self._none_detached.set)()
