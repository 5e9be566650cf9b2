"""`POST /invoke/{id}`."""

from fissile.control.informer import Informer, Key
from fissile.http.server.request import Request
from fissile.model.fn import INVOKE_PREFIX, TRIGGER_PREFIX
from fissile.model.fn.ids import id_of
from fissile.model.resources.function import Function
from fissile.services.router.balancing.backends import Backends
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.fdk import errors
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.messages.responses import LocalResponses
from fissile.services.router.metrics import RouterMetrics

_INVOKE, _TRIGGER = INVOKE_PREFIX.encode(), TRIGGER_PREFIX.encode()
_METERED_AS = INVOKE_PREFIX + "{id}"


class InvokeHandler:
    """Only the ids of live functions are taken, so a route of the user's own under `/invoke` still works."""

    def __init__(
        self,
        functions: Informer[Function],
        backends: Backends,
        gateway: FdkGateway,
        answers: LocalResponses,
        meters: RouterMetrics,
        observers: tuple[Observer, ...],
        *,
        explains: bool,
    ) -> None:
        self._backends = backends
        self._gateway = gateway
        self._answers = answers
        self._meters = meters
        self._observers = observers
        self._explains = explains
        self._legs: dict[Key, RouteTarget] = {}
        self._with_id = functions.index(lambda one: [("", found)] if (found := id_of(one.metadata)) else [])
        backends.subscribe(self._on_function)

    def find(self, path: bytes) -> RouteTarget | None:
        if not path.startswith(_INVOKE):
            return None
        for function in self._with_id(("", path[len(_INVOKE) :].decode(errors="replace"))):
            backend = self._backends.get(key := function.key)
            if backend and backend.is_fdk:
                if key not in self._legs:
                    meters = self._meters.hold((*key, _METERED_AS))
                    self._legs[key] = RouteTarget(backend, _METERED_AS, meters, None, self._observers, self._explains)
                return self._legs[key]
        return None

    def take(self, request: Request, leg: RouteTarget) -> None:
        if request.method != b"POST":
            self._answers.fail(request, errors.ONLY_POST)
        else:
            detached = (request.get(b"fn-invoke-type") or b"").lower() == b"detached"
            self._gateway.take(request, leg, door="detached" if detached else "invoke")

    def not_found(self, request: Request, path: bytes) -> None:
        if path.startswith((_INVOKE, _TRIGGER)):
            self._answers.fail(request, errors.NO_SUCH_FUNCTION if path.startswith(_INVOKE) else errors.NO_SUCH_TRIGGER)
        else:
            self._answers.not_found(request)

    def _on_function(self, key: Key) -> None:
        if self._legs.pop(key, None):
            self._meters.release((*key, _METERED_AS))
