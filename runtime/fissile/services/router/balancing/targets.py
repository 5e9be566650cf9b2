"""Makes the RouteTargets of routes, and of calls by a function's name or id."""

from dataclasses import dataclass

from fissile.control.informer import Key
from fissile.services.router.balancing.backend import Backend, Backends
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.messages.cors import Cors
from fissile.services.router.metrics import RouterMetrics


@dataclass
class TargetFactory:
    backends: Backends
    metrics: RouterMetrics
    observers: tuple[Observer, ...]
    debug_errors: bool

    def make(self, backend: Backend, path: str, cors: Cors | None, is_signed: bool = False) -> RouteTarget:
        """The caller releases its metrics. A caller that signs may always be told why a start failed."""
        metrics = self.metrics.hold((*backend.key, path))
        return RouteTarget(backend, path, metrics, cors, self.observers, is_signed or self.debug_errors)


class TargetCache(dict[Key, RouteTarget]):
    """A target for each function that has been called, until that function is deleted or replaced."""

    def __init__(self, factory: TargetFactory, path: str, cors: Cors | None, is_signed: bool = False) -> None:
        self._factory, self._options = factory, (path, cors, is_signed)
        factory.backends.subscribe(self._drop)

    def add(self, backend: Backend) -> RouteTarget:
        return self.setdefault(backend.key, self._factory.make(backend, *self._options))

    def _drop(self, key: Key) -> None:
        if target := self.pop(key, None):
            self._factory.metrics.release((*key, target.path))
