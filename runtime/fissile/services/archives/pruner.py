"""The pruner: garbage collection of archives that nothing refers to. When in doubt, it keeps them.

A pass reads all that it needs before it deletes anything. An archive that is about to be named is fresh, since a client
renews it first.

An archive is spared from the first pass that finds it unused, and that time is kept beside it. So neither its age nor
a time without passes counts against it, as when a restored cluster has yet to get its Packages back.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.control.tenants import Tenants
from fissile.kube.errors import ApiError
from fissile.model.archives import ArchiveId, urls_in
from fissile.model.kinds import PACKAGE, REVISION
from fissile.services.archives.blobs.base import BlobsError, off_loop
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import StorageSettings
from fissile.store.base import Store

log = logging.getLogger(__name__)

PRUNED = Metric("fissile_storage_pruned_archives_total", "counter", "Unused archives that the pruner deleted.")
FAILED_PRUNES = Metric("fissile_storage_failed_prunes_total", "counter", "Runs of the archive pruner that failed.")


class ArchiveReferences:
    """Finds the Packages and Revisions that refer to an archive."""

    def __init__(self, store: Store, tenants: Tenants, named_by: Callable[[str], ArchiveId | None]) -> None:
        self._store, self._tenants, self._named_by = store, tenants, named_by

    async def namespaces(self) -> set[str | None]:
        """Those whose objects can be read. None stands for every namespace."""
        await self._tenants.synced()
        served: set[str | None] = set()
        self._tenants.follow(served.update)()
        return served

    async def within(self, namespaces: Iterable[str | None]) -> dict[ArchiveId, list[str]]:
        """Packages are listed before Revisions, as code moves from the one to the other."""
        users: dict[ArchiveId, list[str]] = {}
        for namespace in namespaces:
            for kind in (PACKAGE, REVISION):
                for raw in (await self._store.list(kind, namespace)).items:
                    for archive in set(filter(None, map(self._named_by, urls_in(raw)))):
                        if archive.namespace in (None, raw["metadata"]["namespace"]):
                            users.setdefault(archive, []).append(f"{kind.name} {raw['metadata']['name']!r}")
        return users

    async def of(self, archive: ArchiveId, owner: str | None) -> list[str]:
        """An archive that nobody owns yet may be named anywhere."""
        served = await self.namespaces()
        if owner:
            served = {owner} if self._tenants.serves(owner) else set()
        return (await self.within(served)).get(archive, [])


class Pruner:
    def __init__(
        self, store: ArchiveStore, references: ArchiveReferences, settings: StorageSettings, default_grace: float
    ) -> None:
        self._store, self._references, self._settings = store, references, settings
        self._grace_seconds = settings.prune_after_seconds or default_grace
        self._pruned = self._failures = 0

    def metrics(self) -> str:
        return render({PRUNED: self._pruned, FAILED_PRUNES: self._failures})

    async def run(self) -> NoReturn:
        """The first pass is at once, as a laptop's node may never run for a whole interval."""
        while True:
            try:
                await self.prune(time.time())
            except (ApiError, BlobsError) as error:
                self._failures += 1
                log.warning("pruning put off", extra={"error": str(error)})
            await asyncio.sleep(self._settings.prune_interval_seconds)

    async def prune(self, now: float) -> list[ArchiveId]:
        uploads, marked = await off_loop(self._store.uploads), await off_loop(self._store.unused)
        unused = await self._unused(uploads) if uploads else set()
        for archive in marked.keys() - unused:
            await off_loop(self._store.mark_used, archive)
        cutoff, deleted = now - self._grace_seconds, []
        for archive in unused & marked.keys():
            if max(uploads[archive], marked[archive]) < cutoff and await off_loop(self._store.retire, archive, cutoff):
                log.info("archive pruned", extra={"archive": str(archive)})
                deleted.append(archive)
                self._pruned += 1
        # Last, as a full disk may refuse it.
        for archive in unused - marked.keys():
            await off_loop(self._store.mark_unused, archive)
        return deleted

    async def _unused(self, archives: Iterable[ArchiveId]) -> set[ArchiveId]:
        covered = await self._references.namespaces()
        used = await self._references.within(covered)
        owners = {archive: await off_loop(self._store.owner, archive) for archive in archives if archive not in used}
        # Nothing is known of the Packages in a namespace that is not served.
        return {
            archive
            for archive, owner in owners.items()
            if None in covered or (owner in covered if owner else bool(covered))
        }
