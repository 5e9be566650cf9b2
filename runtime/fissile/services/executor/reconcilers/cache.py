"""The executor's informers, and the mapping from each change to the Functions and Environments to reconcile."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

from fissile.base.tasks import run_together
from fissile.control.informer import Informer, Scope, latest
from fissile.model import kinds
from fissile.model.kinds import CONFIG_MAP, ENVIRONMENT, FUNCTION, PACKAGE, REVISION, SECRET, Kind
from fissile.model.pods.inputs import pod_inputs
from fissile.model.resources.canary import CanaryConfig
from fissile.model.resources.core import ConfigMap, Secret
from fissile.model.resources.environment import EnvironmentSpec
from fissile.model.resources.function import Function, FunctionSpec
from fissile.model.resources.package import Package
from fissile.model.resources.revision import Revision
from fissile.model.resources.version import FunctionVersion
from fissile.model.schema.fields import Json, Key, R, Resource
from fissile.services.context import Context
from fissile.services.executor.inputs import Reference, Sources, references
from fissile.services.executor.tools import Tools
from fissile.store.base import Store, find

_SOURCE_KINDS: tuple[Kind[Any], ...] = (SECRET, CONFIG_MAP)
DEBOUNCE_SECONDS = 2.0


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
        self.sources = SourceCache(context.store, context.tenants, self._enqueue_users)
        self.revisions_of = self.revisions.index(lambda each: [(each.metadata.namespace, each.spec.function_uid)])
        self._users_of = self.functions.index(lambda each: _used_by(each.metadata.namespace, each.spec))
        # A revision that still serves may use what its function no longer names.
        self._revisions_using = self.revisions.index(_used_by_revision)
        self._environments_using = self.environments.index(lambda each: _used_by_runtime(each.key[0], each.spec))
        self.versions = context.informer(kinds.FUNCTION_VERSION)
        self.aliases = context.informer(kinds.FUNCTION_ALIAS)
        self.canaries = context.informer(kinds.CANARY)
        self.versions_of = self.versions.index(lambda each: [each.function])
        self.aliases_of = self.aliases.index(lambda each: [each.function])
        self.tools = Tools(context, self.aliases_of, lambda key: self.on_function(key))
        self._versions_using = self.versions.index(_used_by_version)
        self._triggers = [context.informer(kind) for kind in kinds.TRIGGER_KINDS]
        self._pinning = [triggers.index(_pinned_function) for triggers in self._triggers]
        for triggers in self._triggers:
            triggers.subscribe(self._trigger_changed)
        self.versions.subscribe(self._owner_changed)
        self.aliases.subscribe(lambda old, new: self.on_function(latest(old, new).function))
        self.canaries.subscribe(self._canary_changed)
        self.functions.subscribe(self._owner_changed)
        self.environments.subscribe(self._owner_changed)
        self.packages.subscribe(self._package_changed)
        self.revisions.subscribe(lambda old, new: self._revision_changed(latest(old, new)))

    async def run(self) -> NoReturn:
        await self.sources.run()

    async def synced(self) -> None:
        informers: list[Informer[Any]] = [self.functions, self.environments, self.packages, self.revisions]
        for informer in (*informers, self.versions, self.aliases, self.canaries, *self._triggers):
            await informer.synced()
        await self.sources.synced()

    def owner_gone(self, namespace: str, uid: str) -> bool:
        owners: tuple[Informer[Any], ...] = (self.functions, self.environments, self.versions)
        return all(each.covers(namespace) for each in owners) and uid not in self._owners

    def covers_versions(self, namespace: str) -> bool:
        """What is missing from a cache that is still filling, as for a new tenant, is not missing."""
        informers: tuple[Informer[Any], ...] = (self.functions, self.versions, self.aliases, self.canaries)
        return all(each.covers(namespace) for each in informers)

    def pinned_versions(self, function: Key) -> set[str]:
        """Those that triggers call."""
        return {trigger.spec.function_ref.version for find in self._pinning for trigger in find(function)}

    def enqueue(self, uid: str) -> None:
        """Has that Function or Environment reconciled again, or that version's Function."""
        if isinstance(owner := self._owners.get(uid), FunctionVersion):
            self.on_function(owner.function)
        elif owner:
            (self.on_function if isinstance(owner, Function) else self.on_environment)(owner.key)

    def enqueue_all(self) -> None:
        for environment in self.environments.all():
            self.on_environment(environment.key)
        for function in self.functions.all():
            self.on_function(function.key)
        for version in self.versions.all():
            self.on_function(version.function)

    async def find(self, informer: Informer[R], namespace: str, name: str) -> R | None:
        """An object that is not in the cache is read from the Store, as it may be moments old."""
        if not name:
            return None
        return informer.get(namespace, name) or await find(self._store, informer.kind, namespace, name)

    def _owner_changed(self, old: Resource | None, new: Resource | None) -> None:
        if old:
            self._owners.pop(old.metadata.uid, None)
        if new:
            self._owners[new.metadata.uid] = new
        namespace, name = key = latest(old, new).key
        if isinstance(owner := new or old, FunctionVersion):
            self.on_function(owner.function)
        elif isinstance(owner, Function):
            self.on_function(key)
        else:
            self.on_environment(key)
            if _definition(old) != _definition(new):
                self._enqueue_users(namespace, "Environment", name)

    def _package_changed(self, old: Package | None, new: Package | None) -> None:
        namespace, name = latest(old, new).key
        self.debouncer.note(old, new, self._users_of((namespace, f"Package/{name}")))
        self._enqueue_users(namespace, "Package", name)

    def _trigger_changed(self, old: Any, new: Any) -> None:
        if (old and old.spec.function_ref) != (new and new.spec.function_ref):
            for trigger in filter(None, (old, new)):
                for function in _pinned_function(trigger):
                    self.on_function(function)

    def _canary_changed(self, old: CanaryConfig | None, new: CanaryConfig | None) -> None:
        canary = latest(old, new)
        if (old is None or new is None) and (alias := self.aliases.get(canary.key[0], canary.spec.alias)):
            self.on_function(alias.function)

    def _revision_changed(self, revision: Revision) -> None:
        self.on_function((revision.metadata.namespace, revision.spec.function_name))

    def _enqueue_users(self, namespace: str, kind: str, name: str) -> None:
        key = namespace, f"{kind}/{name}"
        for function in self._users_of(key):
            self.on_function(function.key)
        for version in self._versions_using(key):
            self.on_function(version.function)
        for revision in self._revisions_using(key):
            self._revision_changed(revision)
        for environment in self._environments_using(key):
            self._enqueue_users(namespace, "Environment", environment.metadata.name)


def _pinned_function(trigger: Any) -> list[Key]:
    reference = trigger.spec.function_ref
    return [(trigger.metadata.namespace, reference.name)] if reference and reference.version else []


def _used_by_version(version: FunctionVersion) -> list[Key]:
    """Until it has a Revision."""
    return [] if version.revision else _used_by(version.metadata.namespace, version.spec.snapshot)


def _used_by_revision(revision: Revision) -> list[Key]:
    namespace, spec = revision.metadata.namespace, revision.spec
    by_runtime = _used_by_runtime(namespace, spec.environment) if spec.environment else []
    return _used_by(namespace, spec.function) + by_runtime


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


class SourceCache:
    """A cache of the Secrets and ConfigMaps that functions refer to.

    The watches keep no content, so a namespace full of other programs' Secrets costs little memory. Those that a
    function names are read when their version changes.
    """

    def __init__(self, store: Store, scope: Scope, on_change: Callable[[str, str, str], None]) -> None:
        """`on_change` takes the namespace, kind and name."""
        self._store, self._on_change = store, on_change
        self._watches = {kind.name: Informer(store, kind, scope, trim=_version_only) for kind in _SOURCE_KINDS}
        self._read: dict[tuple[str, str, str], Secret | ConfigMap] = {}
        for kind, watch in self._watches.items():
            watch.subscribe(partial(self._changed, kind))

    async def run(self) -> NoReturn:
        await run_together({kind: watch.run() for kind, watch in self._watches.items()})

    async def synced(self) -> None:
        for watch in self._watches.values():
            await watch.synced()

    def _changed(self, kind: str, old: Resource | None, new: Resource | None) -> None:
        namespace, name = latest(old, new).key
        self._read.pop((namespace, kind, name), None)
        self._on_change(namespace, kind, name)

    async def read(self, namespace: str, references: Iterable[Reference]) -> Sources:
        """Those that exist. One that the watch has not seen is asked for, as it may be moments old."""
        found = {}
        for kind, name in references:
            watch, key = self._watches[kind], (namespace, kind, name)
            source = self._read.get(key)
            if source is None:
                if not (source := await find(self._store, watch.kind, namespace, name)):
                    continue
                seen = watch.get(namespace, name)
                if seen and seen.metadata.resource_version == source.metadata.resource_version:
                    self._read[key] = source
            found[kind, name] = source
        return found


def _version_only(raw: Json) -> Json:
    return {"metadata": {key: raw["metadata"][key] for key in ("namespace", "name", "resourceVersion")}}


class Debouncer:
    """Holds back the reconcile of a Function between the two writes with which a client changes its code.

    Fission's CLI reads the Function, writes the Package, and then writes the Function as it read it, with no retry. A
    status written in between, as the new code would cause at once, makes that fail with a conflict. The second write
    is the one that puts the Package's new version into `packageref`.
    """

    def __init__(self) -> None:
        self._until: dict[Key, tuple[int, float]] = {}  # with the generation that is to be replaced

    def note(self, old: Package | None, new: Package | None, users: Iterable[Function]) -> None:
        if not (old and new) or old.spec == new.spec:
            return
        if new.status.build_status == "running" and old.spec.source == new.spec.source:
            return  # the builder wrote it
        for function in users:
            if _is_behind(function.spec.package.ref.resource_version, new.metadata.resource_version):
                self._until[function.key] = function.metadata.generation, time.monotonic() + DEBOUNCE_SECONDS

    def left(self, key: Key, function: Function | None) -> float:
        """In seconds. A pause ends as soon as the Function is written."""
        generation, until = self._until.get(key, (0, 0.0))
        if function and function.metadata.generation == generation and (left := until - time.monotonic()) > 0:
            return left
        self._until.pop(key, None)
        return 0


def _is_behind(stated: str, version: str) -> bool:
    """A Function that states no version belongs to a client that makes no second write."""
    return bool(stated) and (len(stated), stated) < (len(version), version)
