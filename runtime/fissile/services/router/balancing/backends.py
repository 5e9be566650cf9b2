"""Every function's Backend, kept in step with the functions, and the RouteTargets that lead to them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fissile.control.informer import latest
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Key
from fissile.services.router.balancing.backend import Backend, BackendDeps
from fissile.services.router.balancing.call import Observer, RouteTarget
from fissile.services.router.messages.cors import Cors
from fissile.services.router.metrics import RouterMetrics


@dataclass
class Backends:
    deps: BackendDeps
    metrics: RouterMetrics
    observers: tuple[Observer, ...]
    debug_errors: bool
    _by_key: dict[Key, Backend] = field(default_factory=dict)
    _subscribers: list[Callable[[Key], None]] = field(default_factory=list)

    def get(self, key: Key) -> Backend | None:
        return self._by_key.get(key)

    def subscribe(self, on_change: Callable[[Key], None]) -> None:
        """Calls back when a function is created, deleted, or replaced by another of its name."""
        self._subscribers.append(on_change)

    def on_function(self, old: Function | None, new: Function | None) -> None:
        function = latest(old, new)
        key, backend = function.key, self._by_key.get(function.key)
        if new and new.metadata.deletion_timestamp:
            new = None
        if backend and old and new and old.metadata.uid == new.metadata.uid:
            backend.update(new)
            return
        if backend:
            self._by_key.pop(key).close()
        if new:
            self._by_key[key] = Backend(new, self.deps)
        for on_change in self._subscribers:
            on_change(key)

    def make_target(self, key: Key, path: str, cors: Cors | None, is_signed: bool = False) -> RouteTarget:
        """The caller releases its metrics. A caller that signs may always be told why a start failed."""
        backend, metrics = self._by_key[key], self.metrics.hold((*key, path))
        return RouteTarget(backend, path, metrics, cors, self.observers, is_signed or self.debug_errors)


class TargetCache(dict[Key, RouteTarget]):
    """A function's target is made when it is first looked up, and lasts until the function is deleted or replaced."""

    def __init__(self, backends: Backends, path: str, cors: Cors | None, is_signed: bool = False) -> None:
        self._backends, self._options = backends, (path, cors, is_signed)
        backends.subscribe(self._drop)

    def __missing__(self, key: Key) -> RouteTarget:
        return self.setdefault(key, self._backends.make_target(key, *self._options))

    def _drop(self, key: Key) -> None:
        if target := self.pop(key, None):
            self._backends.metrics.release((*key, target.path))
