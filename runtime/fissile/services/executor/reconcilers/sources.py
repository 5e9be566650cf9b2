"""A cache of the Secrets and ConfigMaps that functions refer to.

The watches keep no content, so a namespace full of other programs' Secrets costs little memory. Those that a
function names are read when their version changes.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from fissile.base.tasks import run_together
from fissile.control.informer import Informer, Scope
from fissile.kube.errors import NotFound
from fissile.model.kinds import CONFIG_MAP, SECRET, Kind
from fissile.model.resources.core import ConfigMap, Secret
from fissile.model.schema.fields import Json, Resource
from fissile.services.executor.inputs import Reference, Sources
from fissile.store.base import Store

_KINDS: tuple[Kind[Any], ...] = (SECRET, CONFIG_MAP)


class SourceCache:
    def __init__(self, store: Store, scope: Scope) -> None:
        self._store = store
        self._watches = {kind.name: Informer(store, kind, scope, trim=_version_only) for kind in _KINDS}
        self._read: dict[tuple[str, str, str], Secret | ConfigMap] = {}
        self.subscribe(lambda namespace, kind, name: self._read.pop((namespace, kind, name), None))

    async def run(self) -> NoReturn:
        await run_together({kind: watch.run() for kind, watch in self._watches.items()})

    async def synced(self) -> None:
        for watch in self._watches.values():
            await watch.synced()

    def subscribe(self, on_change: Callable[[str, str, str], object]) -> None:
        """`on_change` takes the namespace, kind and name."""
        for kind, watch in self._watches.items():

            def changed(old: Resource | None, new: Resource | None, kind: str = kind) -> None:
                if source := new or old:
                    on_change(source.metadata.namespace, kind, source.metadata.name)

            watch.subscribe(changed)

    async def read(self, namespace: str, references: Iterable[Reference]) -> Sources:
        """Those that exist. One that the watch has not seen is asked for, as it may be moments old."""
        found = {}
        for kind, name in references:
            watch, key = self._watches[kind], (namespace, kind, name)
            source = self._read.get(key)
            if source is None:
                try:
                    source = watch.kind.parse(await self._store.get(watch.kind, namespace, name))
                except NotFound:
                    continue
                seen = watch.get(namespace, name)
                if seen and seen.metadata.resource_version == source.metadata.resource_version:
                    self._read[key] = source
            found[kind, name] = source
        return found


def _version_only(raw: Json) -> Json:
    return {"metadata": {key: raw["metadata"][key] for key in ("namespace", "name", "resourceVersion")}}
