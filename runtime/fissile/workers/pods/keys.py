"""The Secrets that give agents their namespace's key: one for each owner, so that it is deleted with the owner."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NoReturn

from fissile.auth.keys import PurposeKeys
from fissile.base.tasks import run_together
from fissile.control.informer import Scope
from fissile.control.queue import WorkQueue
from fissile.kube.errors import NotFound
from fissile.model import names
from fissile.model.kinds import POD, SECRET
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json, Key
from fissile.settings.workers import WorkerSettings
from fissile.store.base import Store
from fissile.workers.base import GroupState, Worker
from fissile.workers.pods import label_keys
from fissile.workers.pods.manifests import build_key
from fissile.workers.pods.owned import OwnedObjects
from fissile.workers.pods.podspec import key_name


class AgentKeys:
    """Maintains those Secrets. `users` gives every group and worker. An owner is a (namespace, uid)."""

    def __init__(
        self,
        store: Store,
        scope: Scope,
        keys: PurposeKeys,
        settings: WorkerSettings,
        users: Callable[[], Collection[GroupState | Worker]],
    ) -> None:
        self.secrets = OwnedObjects(store, SECRET, scope, label_keys.AGENT_KEY)
        self._store, self._keys, self._settings, self._users = store, keys, settings, users
        self._stale: WorkQueue[Key] = WorkQueue("agent keys", self._refresh)
        self._released: WorkQueue[Key] = WorkQueue("unused agent keys", self._delete_if_unused)

    async def run(self) -> NoReturn:
        """Start it once the caches are filled. Owners that have only claimed workers get no `ensure`."""
        for secret in self.secrets.cache.all():
            self.release(secret.metadata.namespace, secret.metadata.labels.get(names.OWNER_UID, ""))
        self.secrets.cache.subscribe(lambda old, new: self._stale.add(new.key) if new and not old else None)
        await run_together({"stale": self._stale.run(), "released": self._released.run()})

    async def ensure(self, namespace: str, owner: Json) -> None:
        wanted = build_key(namespace, owner, self._keys.scoped(namespace), self._settings)
        if await self.secrets.ensure(wanted):
            # The kubelet looks at a mounted Secret about once a minute, but at once when its pod changes.
            change = {"metadata": {"annotations": {label_keys.KEY_VERSION: digest(wanted["data"])}}}
            for user in self._users_of(namespace, owner["uid"]):
                if isinstance(user, Worker):
                    with suppress(NotFound):
                        await self._store.patch(POD, *user.key, change)

    def release(self, namespace: str, owner_uid: str) -> None:
        """One of its users has gone. Without owner references nobody else would delete the key."""
        if not self._settings.owner_references:
            self._released.add((namespace, owner_uid))

    async def _refresh(self, key: Key) -> None:
        if secret := self.secrets.cache.get(*key):
            with suppress(ValueError, KeyError, TypeError):  # not one that we wrote
                owner = json.loads(secret.metadata.annotations[label_keys.OWNER])
                if key_name(owner["uid"]) == key[1] and self._users_of(key[0], owner["uid"]):
                    await self.ensure(key[0], owner)

    async def _delete_if_unused(self, owner: Key) -> None:
        if not self._users_of(*owner):
            await self.secrets.delete(owner[0], key_name(owner[1]))

    def _users_of(self, namespace: str, owner_uid: str) -> list[GroupState | Worker]:
        return [user for user in self._users() if (user.namespace, user.owner_uid) == (namespace, owner_uid)]
