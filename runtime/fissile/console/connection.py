"""The console's one target, and what it keeps of it between requests."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from fissile.client.api import Api, view
from fissile.client.informer import Cached, Informers
from fissile.client.invocations import RouterApi
from fissile.client.target import Target, resolve
from fissile.model.kinds import FUNCTION, POD, Kind
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Json, R

T = TypeVar("T")

KEY_SECONDS = 30  # a key may be rotated


class Memo:
    """Values that expire. Threads that ask for one together wait for a single call, and an error is not kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}

    def get(self, key: Hashable, seconds: float, make: Callable[[], T]) -> T:
        with self._lock:
            now = time.monotonic()
            self._entries = {key: one for key, one in self._entries.items() if one.expires > now}
            entry = self._entries.setdefault(key, _Entry(threading.Lock(), now + seconds, []))
        with entry.lock:
            if not entry.value:
                entry.value.append(make())
            return cast("T", entry.value[0])


class _Entry(NamedTuple):
    lock: threading.Lock
    expires: float
    value: list[Any]


class Scope(NamedTuple):
    """What one request works on."""

    api: Api
    informers: Informers
    memo: Memo
    namespace: str

    @property
    def router(self) -> RouterApi:
        return self.remember("router", KEY_SECONDS, lambda: RouterApi(self.api, self.namespace))

    def remember(self, key: Hashable, seconds: float, make: Callable[[], T]) -> T:
        return self.memo.get((self.namespace, key), seconds, make)

    def all(self, kind: Kind[R]) -> list[Cached[R]]:
        return self.informers.get(kind, self.namespace).all()

    def raw(self, kind: Kind[Any]) -> dict[str, Json]:
        """Parsing a thousand objects takes a tenth of a second."""
        return self.informers.get(kind, self.namespace).raw()

    def prefetch(self, *kinds: Kind[Any]) -> None:
        """So that their first lists are read side by side."""
        for kind in kinds:
            self.informers.get(kind, self.namespace)

    def workers(self) -> list[Json]:
        """A node's cannot be watched."""
        is_cluster = self.api.target.is_cluster
        return list(self.raw(POD).values()) if is_cluster else self.api.list(POD, self.namespace)

    def function(self, name: str) -> Cached[Function]:
        """From the target itself, so that it has the user's last edit."""
        raw = self.api.get(FUNCTION, self.namespace, name)
        return Cached(raw, view(FUNCTION, raw))


class Connection:
    """A node on this machine may come back on other ports. It never becomes a cluster, nor one cluster another."""

    def __init__(self, target: Target, default_namespace: str) -> None:
        self.default_namespace, self._lock = default_namespace, threading.Lock()
        self._connect(target)

    def scope(self, namespace: str) -> Scope:
        """Raises NoTarget while the node is stopped."""
        with self._lock:
            now = self._scope.api.target
            if not now.is_cluster and _address(found := resolve(choice="node")) != _address(now):
                self._scope.api.close()
                self._connect(found)
            return self._scope._replace(namespace=namespace)

    def _connect(self, target: Target) -> None:
        api = Api(target)
        self._scope = Scope(api, Informers(api), Memo(), self.default_namespace)


def _address(node: Target) -> tuple[str | None, ...]:
    return node.description, node.router_url, node.authorization()
