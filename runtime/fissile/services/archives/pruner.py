"""The pruner: garbage collection of archives that nothing refers to. When in doubt, it keeps them.

A pass reads all that it needs before it deletes anything. An archive that is about to be named is fresh, since a client
renews it first.

An archive is spared from the first pass that finds it unused, and that time is kept beside it. So neither its age nor
a time without passes counts against it, as when a restored cluster has yet to get its Packages back.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import NoReturn

from fissile.base.metrics import Metric, render
from fissile.kube.errors import ApiError
from fissile.model.archives import ArchiveId
from fissile.services.archives.blobs.base import BlobsError, off_loop
from fissile.services.archives.references import ArchiveReferences
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import StorageSettings

log = logging.getLogger(__name__)

PRUNED = Metric("fissile_storage_pruned_archives_total", "counter", "Archives deleted as nothing used them.")
FAILED_PRUNES = Metric("fissile_storage_failed_prunes_total", "counter", "Passes of the pruner that were put off.")


class Pruner:
    def __init__(
        self,
        store: ArchiveStore,
        references: ArchiveReferences,
        settings: StorageSettings,
        *,
        default_grace_seconds: float,
    ) -> None:
        self._store, self._references, self._settings = store, references, settings
        self._spared_seconds = settings.prune_after_seconds or default_grace_seconds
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
        cutoff, deleted = now - self._spared_seconds, []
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
