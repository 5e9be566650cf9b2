"""Fn's invoke endpoint, `POST /invoke/{id}`."""

from fissile.control.informer import Informer, Key
from fissile.http.server.request import Request
from fissile.model.fn import INVOKE_PREFIX, TRIGGER_PREFIX
from fissile.model.fn.ids import id_of
from fissile.model.resources.function import Function
from fissile.services.router.balancing.backend import Backends
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.fdk import errors
from fissile.services.router.fdk.gateway import FdkGateway
from fissile.services.router.messages.responses import LocalResponses
from fissile.services.router.metrics import RouterMetrics

_INVOKE, _TRIGGER = INVOKE_PREFIX.encode(), TRIGGER_PREFIX.encode()
_METRIC_PATH = INVOKE_PREFIX + "{id}"


class InvokeHandler:
    """Handles the ids of existing functions alone, so a route of the user's own under `/invoke` still works."""

    def __init__(
        self,
        functions: Informer[Function],
        backends: Backends,
        gateway: FdkGateway,
        responses: LocalResponses,
        metrics: RouterMetrics,
        observers: tuple[Observer, ...],
        *,
        shows_details: bool,
    ) -> None:
        self._backends = backends
        self._gateway = gateway
        self._responses = responses
        self._metrics = metrics
        self._observers = observers
        self._shows_details = shows_details
        self._targets: dict[Key, RouteTarget] = {}
        self._with_id = functions.index(lambda one: [("", found)] if (found := id_of(one.metadata)) else [])
        backends.subscribe(self._on_function)

    def find(self, path: bytes) -> RouteTarget | None:
        if not path.startswith(_INVOKE):
            return None
        for function in self._with_id(("", path[len(_INVOKE) :].decode(errors="replace"))):
            backend = self._backends.get(key := function.key)
            if backend and backend.is_fdk:
                if key not in self._targets:
                    metrics = self._metrics.hold((*key, _METRIC_PATH))
                    self._targets[key] = RouteTarget(
                        backend, _METRIC_PATH, metrics, None, self._observers, self._shows_details
                    )
                return self._targets[key]
        return None

    def take(self, request: Request, route_target: RouteTarget) -> None:
        if request.method != b"POST":
            self._responses.fail(request, errors.ONLY_POST)
        else:
            detached = (request.get(b"fn-invoke-type") or b"").lower() == b"detached"
            self._gateway.take(request, route_target, entry="detached" if detached else "invoke")

    def not_found(self, request: Request, path: bytes) -> None:
        if path.startswith((_INVOKE, _TRIGGER)):
            self._responses.fail(
                request, errors.NO_SUCH_FUNCTION if path.startswith(_INVOKE) else errors.NO_SUCH_TRIGGER
            )
        else:
            self._responses.not_found(request)

    def _on_function(self, key: Key) -> None:
        if self._targets.pop(key, None):
            self._metrics.release((*key, _METRIC_PATH))
