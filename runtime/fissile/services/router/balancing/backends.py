"""Every function's Backend, kept in step with the functions and the workers."""

from collections.abc import Callable

from fissile.control.informer import Key
from fissile.model.resources.function import Function
from fissile.services.router.balancing.backend import Backend, BackendDeps


class Backends:
    def __init__(self, surroundings: BackendDeps) -> None:
        self._surroundings = surroundings
        self._by_key: dict[Key, Backend] = {}
        self._subscribers: list[Callable[[Key], None]] = []

    def get(self, key: Key) -> Backend | None:
        return self._by_key.get(key)

    def subscribe(self, on_change: Callable[[Key], None]) -> None:
        """Calls back when a function comes, goes, or is replaced by another of its name."""
        self._subscribers.append(on_change)

    def on_function(self, old: Function | None, new: Function | None) -> None:
        function = new or old
        if function is None:
            return
        key, backend = function.key, self._by_key.get(function.key)
        if new and new.metadata.deletion_timestamp:
            new = None
        if backend and old and new and old.metadata.uid == new.metadata.uid:
            backend.update(new)
            return
        if backend:
            self._by_key.pop(key).close()
        if new:
            self._by_key[key] = Backend(new, self._surroundings)
        for on_change in self._subscribers:
            on_change(key)
