"""The gateway to FDK functions: it serves `POST /invoke/{id}`, and buffers bodies within a memory budget."""

from contextlib import suppress
from dataclasses import dataclass

from fissile.base.tasks import Background
from fissile.control.informer import Informer
from fissile.http.limits import HELD_BYTES
from fissile.http.server.request import ClientGone, Request
from fissile.model.fn import INVOKE_PREFIX, TRIGGER_PREFIX
from fissile.model.fn.ids import id_of
from fissile.model.resources.function import Function
from fissile.services.router.balancing.backends import Backends, TargetCache
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.balancing.queue import BodyBudget
from fissile.services.router.fdk import messages
from fissile.services.router.fdk.call import EntryPoint, FdkCall
from fissile.services.router.messages.failures import NO_FUNCTION, RETRY_SOON, Failure
from fissile.services.router.messages.responses import LocalResponses
from fissile.settings.router import RouterLimits

_INVOKE, _TRIGGER = INVOKE_PREFIX.encode(), TRIGGER_PREFIX.encode()
_BY_ID = INVOKE_PREFIX + "{id}"
_TOO_MUCH = Failure(429, "router", "too many large bodies are in memory", RETRY_SOON)


@dataclass(eq=False)
class FdkGateway:
    limits: RouterLimits
    functions: Informer[Function]
    backends: Backends
    responses: LocalResponses
    background: Background

    def __post_init__(self) -> None:
        self._targets = TargetCache(self.backends, _BY_ID, None)
        self._with_id = self.functions.index(lambda one: [("", found)] if (found := id_of(one.metadata)) else [])
        self._too_large = Failure(413, "router", f"the body exceeds {self.limits.fdk_request_bytes} bytes")
        self._budget = BodyBudget(self.limits.fdk_bytes_in_all)

    def find(self, path: bytes) -> RouteTarget | None:
        """Finds the ids of existing functions alone, so a route of the user's own under `/invoke` still works."""
        if not path.startswith(_INVOKE):
            return None
        for function in self._with_id(("", path[len(_INVOKE) :].decode(errors="replace"))):
            backend = self.backends.get(key := function.key)
            if backend and backend.is_fdk:
                return self._targets[key]
        return None

    def not_found(self, request: Request, path: bytes) -> None:
        if path.startswith(_INVOKE):
            self.responses.fail(request, messages.NO_SUCH_FUNCTION)
        elif path.startswith(_TRIGGER):
            self.responses.fail(request, messages.NO_SUCH_TRIGGER)
        else:
            self.responses.not_found(request)

    def take(
        self, request: Request, route_target: RouteTarget, parameters: bytes = b"", prepare: Observer | None = None
    ) -> None:
        """`prepare` sees the call before it is admitted."""
        path = route_target.path
        entry: EntryPoint = "invoke" if path == _BY_ID else "trigger" if path.startswith(TRIGGER_PREFIX) else "other"
        limits = self.limits
        size = len(request.body) if request.complete else request.length
        reserved = limits.fdk_request_bytes if size < 0 else size if size > HELD_BYTES else 0
        if size > limits.fdk_request_bytes:
            self._reject(request, route_target, entry, self._too_large)
        elif reserved and not self._budget.fits(reserved):
            self._reject(request, route_target, entry, _TOO_MUCH)
        elif request.complete:
            self._start(request, route_target, parameters, entry, prepare)
        else:
            self._budget.add(reserved)
            reading = self.background.spawn(
                "read a body for an FDK", self._read(request, route_target, parameters, entry, prepare)
            )
            reading.add_done_callback(lambda _: self._budget.add(-reserved))

    async def _read(
        self,
        request: Request,
        route_target: RouteTarget,
        parameters: bytes,
        entry: EntryPoint,
        prepare: Observer | None,
    ) -> None:
        with suppress(ClientGone):
            await request.read(self.limits.fdk_request_bytes)
            if route_target.backend.epoch < 0:  # it was deleted meanwhile
                self._reject(request, route_target, entry, NO_FUNCTION)
            else:
                self._start(request, route_target, parameters, entry, prepare)

    def _start(
        self,
        request: Request,
        route_target: RouteTarget,
        parameters: bytes,
        entry: EntryPoint,
        prepare: Observer | None,
    ) -> None:
        call = FdkCall(request, route_target, parameters, entry, self.limits.fdk_response_bytes)
        if call.request.length > HELD_BYTES:
            self._budget.hold_until_end(call, call.request.length)
        if prepare:
            prepare(call)
        route_target.backend.admit(call)

    def _reject(self, request: Request, route_target: RouteTarget, entry: EntryPoint, failure: Failure) -> None:
        self.responses.fail(request, failure if entry == "other" else messages.FnFailure.of(failure), route_target.cors)
