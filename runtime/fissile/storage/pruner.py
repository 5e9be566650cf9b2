"""Deleting the archives that nothing needs. When in doubt, it keeps.

A pass reads all that it needs before it deletes anything. Packages are listed before Revisions, as code moves from
the one to the other. An archive that is about to be named is fresh, since a client renews it first.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from fissile.control.tenants import Tenants
from fissile.model.archives import ArchiveId
from fissile.model.kinds import PACKAGE, REVISION
from fissile.model.metrics import family
from fissile.model.resources.fields import Json
from fissile.model.settings.storage import StorageSettings
from fissile.storage.blobs import BlobsError
from fissile.storage.shelf import Shelf
from fissile.storage.threads import off_loop
from fissile.store.base import Store, StoreError

log = logging.getLogger(__name__)


class Pruner:
    def __init__(
        self,
        shelf: Shelf,
        store: Store,
        tenants: Tenants,
        named_by: Callable[[str], ArchiveId | None],
        settings: StorageSettings,
    ) -> None:
        self._shelf, self._store, self._tenants = shelf, store, tenants
        self._named_by, self._settings = named_by, settings
        self._pruned = self._failures = 0

    def metrics(self) -> str:
        return "".join(
            family(f"fissile_storage_{name}_total", "counter", help_, [("", "", count)])
            for name, help_, count in (
                ("pruned_archives", "Archives deleted as nothing used them.", self._pruned),
                ("failed_prunes", "Passes of the pruner that were put off.", self._failures),
            )
        )

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.prune_interval_seconds)
            try:
                await self.prune(time.time())
            except (StoreError, BlobsError) as error:
                self._failures += 1
                log.warning("pruning put off", extra={"error": str(error)})

    async def prune(self, now: float) -> list[ArchiveId]:
        await self._tenants.synced()
        cutoff = now - self._settings.prune_after_seconds
        stale = [archive for archive, when in (await off_loop(self._shelf.uploads)).items() if when < cutoff]
        if not stale:
            return []
        covered = self._covered()
        used = await self._used(covered)
        unused = {archive: await off_loop(self._shelf.owner, archive) for archive in stale if archive not in used}
        deleted = []
        for archive, owner in unused.items():
            # Nothing is known of the Packages in a namespace that is not served.
            known = None in covered or (owner in covered if owner else bool(covered))
            if known and await off_loop(self._shelf.retire, archive, cutoff):
                log.info("archive pruned", extra={"archive": str(archive)})
                deleted.append(archive)
                self._pruned += 1
        return deleted

    def _covered(self) -> set[str | None]:
        """None stands for every namespace."""
        covered: set[str | None] = set()
        self._tenants.follow(covered.update)()
        return covered

    async def _used(self, namespaces: set[str | None]) -> set[ArchiveId]:
        used = set()
        for namespace in namespaces:
            for kind in (PACKAGE, REVISION):
                for raw in (await self._store.list(kind, namespace)).items:
                    for archive in filter(None, map(self._named_by, _urls(raw))):
                        if archive.namespace in (None, raw["metadata"]["namespace"]):
                            used.add(archive)
        return used


def _urls(raw: Json) -> Iterator[str]:
    """From the raw object, so that one which no longer parses still keeps its archives."""
    for field in ("source", "deployment", "code"):
        if url := ((raw.get("spec") or {}).get(field) or {}).get("url"):
            yield url
