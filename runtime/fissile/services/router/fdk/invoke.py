"""Fn's invoke endpoint, `POST /invoke/{id}`."""

from fissile.control.informer import Informer
from fissile.http.server.request import Request
from fissile.model.fn import INVOKE_PREFIX, TRIGGER_PREFIX
from fissile.model.fn.ids import id_of
from fissile.model.resources.function import Function
from fissile.services.router.balancing.call import RouteTarget
from fissile.services.router.balancing.targets import TargetCache, TargetFactory
from fissile.services.router.fdk import messages
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.messages.responses import LocalResponses

_INVOKE, _TRIGGER = INVOKE_PREFIX.encode(), TRIGGER_PREFIX.encode()


class InvokeHandler:
    """Handles the ids of existing functions alone, so a route of the user's own under `/invoke` still works."""

    def __init__(
        self, functions: Informer[Function], targets: TargetFactory, gateway: FdkGateway, responses: LocalResponses
    ) -> None:
        self._backends, self._gateway, self._responses = targets.backends, gateway, responses
        self._targets = TargetCache(targets, INVOKE_PREFIX + "{id}", None)
        self._with_id = functions.index(lambda one: [("", found)] if (found := id_of(one.metadata)) else [])

    def find(self, path: bytes) -> RouteTarget | None:
        if not path.startswith(_INVOKE):
            return None
        for function in self._with_id(("", path[len(_INVOKE) :].decode(errors="replace"))):
            backend = self._backends.get(key := function.key)
            if backend and backend.is_fdk:
                return self._targets.get(key) or self._targets.add(backend)
        return None

    def take(self, request: Request, route_target: RouteTarget) -> None:
        if request.method != b"POST":
            self._responses.fail(request, messages.ONLY_POST)
        else:
            detached = (request.get(b"fn-invoke-type") or b"").lower() == b"detached"
            self._gateway.take(request, route_target, entry="detached" if detached else "invoke")

    def not_found(self, request: Request, path: bytes) -> None:
        if path.startswith(_INVOKE):
            self._responses.fail(request, messages.NO_SUCH_FUNCTION)
        elif path.startswith(_TRIGGER):
            self._responses.fail(request, messages.NO_SUCH_TRIGGER)
        else:
            self._responses.not_found(request)
