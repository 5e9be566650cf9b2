"""The informer: a cache of one kind, kept current by list and watch.

A watch that ends or goes silent resumes where it was. One that has expired lists again, and what vanished
meanwhile is reported as deleted. While the store is down the cache keeps its last view.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, NoReturn, Protocol, TypeVar

import msgspec

from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.kube.errors import ApiError, Expired, Forbidden
from fissile.kube.rest import Selector
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, Key, R
from fissile.store.base import Store

log = logging.getLogger(__name__)

T = TypeVar("T")
Unsubscribe = Callable[[], None]


def latest(old: T | None, new: T | None) -> T:
    """The object that a change is about: as it is now, or as it was before its deletion."""
    found = new or old
    assert found
    return found


class Scope(Protocol):
    """Which namespaces to watch. None among them stands for all, in one watch."""

    async def synced(self) -> None: ...

    def follow(self, on_change: Callable[[Collection[str | None]], None]) -> Unsubscribe:
        """Calls back now, and after each change."""


class FixedScope:
    def __init__(self, *namespaces: str | None) -> None:
        self._namespaces = namespaces

    async def synced(self) -> None:
        return

    def follow(self, on_change: Callable[[Collection[str | None]], None]) -> Unsubscribe:
        on_change(self._namespaces)
        return lambda: None


@dataclass(eq=False)
class Informer(Generic[R]):
    """A cache of typed objects. `trim` drops what need not be kept of a raw object, before it is parsed."""

    store: Store
    kind: Kind[R]
    scope: Scope
    labels: Selector | None = None
    trim: Callable[[Json], Json] | None = None

    def __post_init__(self) -> None:
        self._objects: dict[Key, R] = {}
        self._handlers: list[Callable[[R | None, R | None], object]] = []
        self._watches: dict[str | None, asyncio.Task[object]] = {}
        self._background = Background()
        self._unlisted: set[str | None] = set()
        self._forbidden: set[str | None] = set()
        self._synced = asyncio.Event()

    def get(self, namespace: str, name: str) -> R | None:
        return self._objects.get((namespace, name))

    def all(self) -> Collection[R]:
        return self._objects.values()

    def subscribe(self, on_change: Callable[[R | None, R | None], object]) -> Unsubscribe:
        """Calls `on_change(old, new)` for the objects known now, and then for each change. None means absent."""
        self._handlers.append(on_change)
        for known in list(self._objects.values()):
            on_change(None, known)
        return lambda: self._handlers.remove(on_change)

    def subscribe_keys(self, on_change: Callable[[Key], object]) -> Unsubscribe:
        """As `subscribe`, with only the object's key. A work queue's `add` fits."""
        return self.subscribe(lambda old, new: on_change(latest(old, new).key))

    def index(self, keys_of: Callable[[R], Iterable[Key]]) -> Callable[[Key], list[R]]:
        """A look-up of the objects that `keys_of` files under a key, such as those that refer to an object."""
        filed: dict[Key, dict[Key, R]] = {}

        def refile(old: R | None, new: R | None) -> None:
            if old:
                for key in set(keys_of(old)):
                    del filed[key][old.key]
                    if not filed[key]:
                        del filed[key]
            if new:
                for key in keys_of(new):
                    filed.setdefault(key, {})[new.key] = new

        self.subscribe(refile)
        return lambda key: list(filed.get(key, {}).values())

    def covers(self, namespace: str) -> bool:
        """Whether an object that is missing from the cache can be taken as missing from that namespace."""
        return any(scope in self._watches and scope not in self._unlisted for scope in (None, namespace))

    async def synced(self) -> None:
        await self._synced.wait()

    async def run(self) -> NoReturn:
        await self.scope.synced()
        unsubscribe = self.scope.follow(self._rescope)
        try:
            await self._background.run()
        finally:
            unsubscribe()
            self._watches.clear()
            self._unlisted.clear()

    def _rescope(self, namespaces: Collection[str | None]) -> None:
        for namespace in self._watches.keys() - set(namespaces):
            self._watches.pop(namespace).cancel()
            self._unlisted.discard(namespace)
            self._forbidden.discard(namespace)
        # Also what an earlier run left in namespaces that are no longer in scope.
        for key in [key for key in self._objects if None not in namespaces and key[0] not in namespaces]:
            self._set(key, None)
        for namespace in set(namespaces) - self._watches.keys():
            self._unlisted.add(namespace)
            self._watches[namespace] = self._background.spawn(f"watch {self.kind.plural}", self._follow(namespace))
        self._check_synced()

    def _check_synced(self) -> None:
        if self._unlisted <= self._forbidden:
            self._synced.set()

    async def _follow(self, namespace: str | None) -> NoReturn:
        since: str | None = None
        failures = 0
        while True:
            try:
                if since is None:
                    listing = await self.store.list(self.kind, namespace, self.labels)
                    self._unlisted.discard(namespace)
                    self._replace(namespace, listing.items)
                    since = listing.resource_version
                    del listing
                    self._check_synced()
                async with aclosing(self.store.watch(self.kind, namespace, since, self.labels)) as events:
                    async for event in events:
                        failures = 0
                        since = event.object["metadata"]["resourceVersion"]
                        if event.type == "DELETED":
                            self._set(_key(event.object), None)
                        elif event.type != "BOOKMARK":
                            self._observe(event.object)
                failures = 0
            except Expired:
                since = None
            except ApiError as error:
                fields = {"kind": self.kind.name, "namespace": namespace, "error": str(error)}
                log.log(logging.WARNING if failures % 12 == 1 else logging.DEBUG, "watch failed", extra=fields)
                # One tenant's missing permissions must not keep the others from being served. New ones take a moment.
                if isinstance(error, Forbidden) and namespace and failures >= 5:
                    self._forbidden.add(namespace)
                    self._check_synced()
            except Exception:
                log.exception("watch failed", extra={"kind": self.kind.name, "namespace": namespace})
                since = None
            failures += 1
            await asyncio.sleep(backoff(failures, longest=5))

    def _replace(self, namespace: str | None, items: list[Json]) -> None:
        present = {_key(raw) for raw in items}
        for key in [key for key in self._objects if namespace in (None, key[0]) and key not in present]:
            self._set(key, None)
        for raw in items:
            self._observe(raw)

    def _observe(self, raw: Json) -> None:
        key = _key(raw)
        known = self._objects.get(key)
        if known and known.metadata.resource_version == raw["metadata"]["resourceVersion"]:
            return
        try:
            self._set(key, self.kind.parse(self.trim(raw) if self.trim else raw))
        except msgspec.ValidationError as error:
            log.warning("object ignored", extra={"kind": self.kind.name, "key": key, "error": str(error)})

    def _set(self, key: Key, new: R | None) -> None:
        old = self._objects.pop(key, None)
        if new:
            self._objects[key] = new
        if old or new:
            for handler in list(self._handlers):
                try:
                    handler(old, new)
                except Exception:
                    log.exception("change handler failed", extra={"kind": self.kind.name, "key": key})


def _key(raw: Json) -> Key:
    return raw["metadata"].get("namespace", ""), raw["metadata"]["name"]
