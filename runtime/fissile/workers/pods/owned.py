"""Applies the Kubernetes objects of one kind that we own, and writes only when they differ or have drifted.

The API server adds defaults and rewrites quantities, so what is stored never equals what was sent. Each object
therefore has an annotation with two digests: of what was sent, and of what the server made of it. The first shows
that something else is now wanted, and the second that someone has edited the object, also across a restart.
Replicas and `kubectl rollout restart` are left out of both, as others may set them.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fissile.control.informer import Informer, Scope
from fissile.kube.errors import AlreadyExists, Conflict, Invalid, NotFound
from fissile.model.kinds import Kind
from fissile.model.resources.core import Generic
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json, Key
from fissile.store.base import Store
from fissile.workers.pods import label_keys
from fissile.workers.pods.directory import deployment_error

Replicas = Callable[[int | None], int]  # from those that there are, or None for a new object

_ATTEMPTS = 5
_KEPT = ("namespace", "name", "resourceVersion", "deletionTimestamp", "labels", "annotations", "ownerReferences")


class OwnedObjects:
    def __init__(self, store: Store, kind: Kind[Any], scope: Scope, label: str) -> None:
        self._store = store
        self._kind: Kind[Generic] = replace(kind, view=Generic)
        self.cache = Informer(store, self._kind, scope, {label: None}, _trim)
        self._written: set[Key] = set()  # the cache may not show these writes yet
        self.cache.subscribe(lambda old, new: self._written.discard(old.key) if old and not new else None)

    async def ensure(self, wanted: Json, replicas: Replicas | None = None) -> bool:
        """Returns whether it wrote anything but replicas."""
        key = wanted["metadata"]["namespace"], wanted["metadata"]["name"]
        cached = self.cache.get(*key)
        if cached and key not in self._written and _is_up_to_date(cached, wanted) and _has_size(cached, replicas):
            return False
        # A controller's status write may come between our read and our write.
        for _ in range(_ATTEMPTS - 1):
            with suppress(Conflict, AlreadyExists):
                return await self._converge(key, wanted, replicas)
        return await self._converge(key, wanted, replicas)

    async def delete(self, namespace: str, name: str) -> None:
        with suppress(NotFound):
            await self._store.delete(self._kind, namespace, name)
        # A later `ensure` must not trust a cache that still has it.
        if self.cache.get(namespace, name):
            self._written.add((namespace, name))

    async def _converge(self, key: Key, wanted: Json, replicas: Replicas | None) -> bool:
        try:
            live = await self._store.get(self._kind, *key)
        except NotFound:
            live = None
        seen = self._view(live) if live else None
        if seen and seen.metadata.deletion_timestamp:
            raise Conflict(f"{self._kind.name} {key[1]} is still being deleted")
        self._written.add(key)
        if not seen or not _is_up_to_date(seen, wanted):
            await self._write(key, wanted, live, replicas)
            return True
        if replicas and not _has_size(seen, replicas):
            await self._store.patch(self._kind, *key, {"spec": {"replicas": replicas(seen.spec["replicas"])}})
        elif seen == self.cache.get(*key):
            self._written.discard(key)
        return False

    async def _write(self, key: Key, wanted: Json, live: Json | None, replicas: Replicas | None) -> None:
        sent = _with_annotation(wanted, label_keys.CONTENT_HASH, _content_hash(wanted, _content(wanted)))
        if replicas:
            sent["spec"] = sent["spec"] | {"replicas": replicas(live["spec"]["replicas"] if live else None)}
            if live and (at := _restarted_at(live["spec"])):
                sent["spec"]["template"] = _with_annotation(sent["spec"]["template"], label_keys.RESTARTED_AT, at)
        stored = await self._replace(key, sent, live) if live else await self._store.create(self._kind, sent)
        if not _is_up_to_date(self._view(stored), wanted):
            content_hash = {label_keys.CONTENT_HASH: _content_hash(wanted, _content(stored))}
            await self._store.patch(self._kind, *key, {"metadata": {"annotations": content_hash}})

    async def _replace(self, key: Key, sent: Json, live: Json) -> Json:
        carried = {field: live["metadata"].get(field) for field in ("resourceVersion", "finalizers")}
        try:
            return await self._store.replace(self._kind, sent | {"metadata": sent["metadata"] | carried})
        except Invalid as error:
            if "immutable" not in str(error):
                raise
        await self._store.delete(self._kind, *key, uid=live["metadata"]["uid"])
        return await self._store.create(self._kind, sent)

    def _view(self, raw: Json) -> Generic:
        return self._kind.parse(_trim(raw))


def _trim(raw: Json) -> Json:
    return {
        "metadata": {field: raw["metadata"].get(field) for field in _KEPT},
        "spec": {"content": _content(raw), "replicas": raw.get("spec", {}).get("replicas", 0)},
        "status": {"error": deployment_error(raw.get("status", {}))},
    }


def _content(raw: Json) -> str:
    spec = {field: value for field, value in raw.get("spec", {}).items() if field != "replicas"}
    if _restarted_at(spec):
        spec["template"] = _with_annotation(spec["template"], label_keys.RESTARTED_AT, None)
    return digest([spec, raw.get("data")])


def _content_hash(wanted: Json, content: str) -> str:
    return f"{digest(wanted)}-{content}"


def _is_up_to_date(seen: Generic, wanted: Json) -> bool:
    live, metadata = seen.metadata, wanted["metadata"]
    return (
        not live.deletion_timestamp
        and live.annotations.get(label_keys.CONTENT_HASH) == _content_hash(wanted, seen.spec["content"])
        and live.labels.items() >= metadata["labels"].items()
        and live.annotations.items() >= metadata["annotations"].items()
        and [owner.uid for owner in live.owner_references] == [owner["uid"] for owner in metadata["ownerReferences"]]
    )


def _has_size(seen: Generic, replicas: Replicas | None) -> bool:
    return not replicas or bool(replicas(seen.spec["replicas"]) == seen.spec["replicas"])


def _restarted_at(spec: Json) -> str | None:
    at: str | None = spec.get("template", {}).get("metadata", {}).get("annotations", {}).get(label_keys.RESTARTED_AT)
    return at


def _with_annotation(holder: Json, name: str, value: str | None) -> Json:
    annotations = {key: text for key, text in holder["metadata"]["annotations"].items() if key != name}
    return holder | {"metadata": holder["metadata"] | {"annotations": annotations | ({name: value} if value else {})}}
