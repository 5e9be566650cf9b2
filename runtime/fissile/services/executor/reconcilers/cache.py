"""The executor's informers, and the mapping from each change to the Functions and Environments to reconcile."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

from fissile.control.informer import Informer
from fissile.kube.errors import NotFound
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE, REVISION
from fissile.model.pods.inputs import pod_inputs
from fissile.model.resources.environment import EnvironmentSpec
from fissile.model.resources.function import Function, FunctionSpec
from fissile.model.resources.package import Package
from fissile.model.resources.revision import Revision
from fissile.model.schema.fields import Resource
from fissile.services.context import Context
from fissile.services.executor.inputs import references
from fissile.services.executor.reconcilers.debounce import Debouncer
from fissile.services.executor.reconcilers.sources import SourceCache
from fissile.workers.base import Key

R = TypeVar("R", bound=Resource)


class InformerCache:
    """It lasts as long as the process, so a standby that becomes leader has nothing to list."""

    def __init__(self, context: Context) -> None:
        self.on_function: Callable[[Key], None] = lambda key: None
        self.on_environment: Callable[[Key], None] = lambda key: None
        self.debouncer = Debouncer()
        self._store = context.store
        self._owners: dict[str, Resource] = {}
        self.functions = context.informer(FUNCTION)
        self.environments = context.informer(ENVIRONMENT)
        self.packages = context.informer(PACKAGE)
        self.revisions = context.informer(REVISION)
        self.sources = SourceCache(context.store, context.tenants)
        self.revisions_of = self.revisions.index(lambda each: [(each.metadata.namespace, each.spec.function_uid)])
        self._users_of = self.functions.index(_uses)
        # A revision that still serves may use what its function no longer names.
        self._revisions_using = self.revisions.index(_uses_of_revision)
        self._environments_using = self.environments.index(lambda each: _used_by_runtime(each.key[0], each.spec))
        self.functions.subscribe(self._owner_changed)
        self.environments.subscribe(self._owner_changed)
        self.packages.subscribe(self._package_changed)
        self.revisions.subscribe(
            lambda old, new: self.on_function((_key(old, new)[0], _either(old, new).spec.function_name))
        )
        self.sources.subscribe(self._used)

    async def run(self) -> NoReturn:
        await self.sources.run()

    async def synced(self) -> None:
        for watch in (self.functions, self.environments, self.packages, self.revisions, self.sources):
            await watch.synced()

    def owner_gone(self, namespace: str, uid: str) -> bool:
        covered = self.functions.covers(namespace) and self.environments.covers(namespace)
        return covered and uid not in self._owners

    def enqueue(self, uid: str) -> None:
        """Has that Function or Environment reconciled again."""
        if owner := self._owners.get(uid):
            (self.on_function if isinstance(owner, Function) else self.on_environment)(owner.key)

    def enqueue_all(self) -> None:
        for environment in self.environments.all():
            self.on_environment(environment.key)
        for function in self.functions.all():
            self.on_function(function.key)

    async def find(self, informer: Informer[R], namespace: str, name: str) -> R | None:
        """An object that is not in the cache is read from the Store, as it may be moments old."""
        if not name:
            return None
        kind = informer.kind
        try:
            return informer.get(namespace, name) or kind.parse(await self._store.get(kind, namespace, name))
        except NotFound:
            return None

    def _owner_changed(self, old: Resource | None, new: Resource | None) -> None:
        if old:
            self._owners.pop(old.metadata.uid, None)
        if new:
            self._owners[new.metadata.uid] = new
        namespace, name = key = _key(old, new)
        if isinstance(new or old, Function):
            self.on_function(key)
        else:
            self.on_environment(key)
            if _definition(old) != _definition(new):
                self._used(namespace, "Environment", name)

    def _package_changed(self, old: Package | None, new: Package | None) -> None:
        namespace, name = _key(old, new)
        self.debouncer.note(old, new, self._users_of((namespace, f"Package/{name}")))
        self._used(namespace, "Package", name)

    def _used(self, namespace: str, kind: str, name: str) -> None:
        key = namespace, f"{kind}/{name}"
        for function in self._users_of(key):
            self.on_function(function.key)
        for revision in self._revisions_using(key):
            self.on_function((namespace, revision.spec.function_name))
        for environment in self._environments_using(key):
            self._used(namespace, "Environment", environment.metadata.name)


def _uses(function: Function) -> list[Key]:
    return _used_by(function.metadata.namespace, function.spec)


def _uses_of_revision(revision: Revision) -> list[Key]:
    namespace, spec = revision.metadata.namespace, revision.spec
    return _used_by(namespace, spec.function) + (
        _used_by_runtime(namespace, spec.environment) if spec.environment else []
    )


def _used_by_runtime(namespace: str, spec: EnvironmentSpec) -> list[Key]:
    return [(namespace, f"{one.kind}/{one.name}") for one in pod_inputs([spec.runtime.container, spec.runtime.podspec])]


def _used_by(namespace: str, spec: FunctionSpec) -> list[Key]:
    used = [("Environment", spec.environment.name), ("Package", spec.package.ref.name), *references(spec)]
    used += [(one.kind, one.name) for one in pod_inputs(spec.podspec)]
    return [(namespace, f"{kind}/{name}") for kind, name in used]


def _definition(owner: Resource | None) -> object:
    """What may matter to others, unlike a new status."""
    metadata = owner.metadata if owner else None
    return metadata and (metadata.uid, metadata.generation, metadata.labels, metadata.annotations)


def _either(old: R | None, new: R | None) -> R:
    present = new or old
    assert present
    return present


def _key(old: Resource | None, new: Resource | None) -> Key:
    return _either(old, new).key
