"""The archive store over Blobs. It is stateless, so replicas can share the blobs. Every method blocks.

Beside an archive `ID` lie small marker blobs:
- `ID.by-INSTALL`: that install uploaded it, last at this marker's time. It is written before the archive.
- `ID.unused-INSTALL`: that install's pruner has found nothing that names it, in every pass since this marker's time.
- `ID.owner`: the namespace that first used an unassigned archive.
- `ID.doomed`: a tombstone, while a pruner decides. It writes this and then reads the upload's marker; an uploader
  writes its marker and then reads this. So one sees the other, and nobody is told that a vanishing archive is there.
"""

import time
from contextlib import closing, suppress
from pathlib import Path

from fissile.model.archives import UPLOADED_BY, ArchiveId, ForeignArchive
from fissile.services.archives.blobs.base import Blob, Blobs, StorageFull

_UNUSED, _OWNER, _TOMBSTONE = ".unused-", ".owner", ".doomed"
TOMBSTONE_SECONDS = 60  # an older tombstone was left by a pruner that died


class ArchiveStore:
    def __init__(self, blobs: Blobs, install: str) -> None:
        self.blobs = blobs
        self._ours = f"{UPLOADED_BY}{install}"
        self._unused = f"{_UNUSED}{install}"

    def renew(self, archive: ArchiveId) -> bool:
        """Counts as an upload to the pruner. Tells whether the archive is there."""
        self.blobs.write(f"{archive}{self._ours}", b"")
        deadline = time.monotonic() + TOMBSTONE_SECONDS
        while (tombstone := self.blobs.stat(f"{archive}{_TOMBSTONE}")) and time.monotonic() < deadline:
            if time.time() - tombstone.written > TOMBSTONE_SECONDS:
                break
            time.sleep(0.05)
        # The pruner may have taken the first marker with it.
        self.blobs.write(f"{archive}{self._ours}", b"")
        return self.blobs.stat(str(archive)) is not None

    def add(self, archive: ArchiveId, file: Path) -> None:
        """The caller has checked the file's SHA-256."""
        if not self.renew(archive):
            self.blobs.put(str(archive), file)
            self.blobs.write(f"{archive}{self._ours}", b"")  # that may have taken long

    def claim(self, archive: ArchiveId, namespace: str) -> None:
        """Raises ForeignArchive unless the namespace owns it, now if not before."""
        archive.check_owner(namespace)
        if archive.namespace is None and self.blobs.stat(str(archive)):
            if self.owner(archive) is None:
                self.blobs.write(f"{archive}{_OWNER}", namespace.encode(), replace=False)
            if self.owner(archive) != namespace:
                raise ForeignArchive(f"The archive belongs to another namespace. Upload the code in {namespace!r} too.")

    def owner(self, archive: ArchiveId) -> str | None:
        if archive.namespace or not (opened := self.blobs.open(f"{archive}{_OWNER}")):
            return archive.namespace
        with closing(opened[1]) as marker:
            return marker.read(100).decode(errors="replace")

    def list(self, namespace: str | None) -> list[Blob]:
        return [blob for blob in self.blobs.list(f"{namespace}/" if namespace else "") if ArchiveId.parse(blob.key)]

    def delete(self, archive: ArchiveId) -> bool:
        found = self.blobs.stat(str(archive)) is not None
        self._remove(archive)
        return found

    def uploads(self) -> dict[ArchiveId, float]:
        """What this install uploaded, and when last."""
        return self._marked(self._ours)

    def unused(self) -> dict[ArchiveId, float]:
        """What is marked as unused, and since when."""
        return self._marked(self._unused)

    def mark_unused(self, archive: ArchiveId) -> None:
        self.blobs.write(f"{archive}{self._unused}", b"")

    def mark_used(self, archive: ArchiveId) -> None:
        self.blobs.delete(f"{archive}{self._unused}")

    def retire(self, archive: ArchiveId, uploaded_before: float) -> bool:
        """Gives up this install's hold on it, unless it was uploaded since. Tells whether it was deleted."""
        with suppress(StorageFull):  # deleting is then the only cure, and no upload can succeed meanwhile
            self.blobs.write(f"{archive}{_TOMBSTONE}", b"")
        try:
            holders = {marker.key: marker for marker in self.blobs.list(f"{archive}{UPLOADED_BY}")}
            ours = holders.pop(f"{archive}{self._ours}", None)
            if ours is None or ours.written >= uploaded_before:
                return False
            if holders:
                self.mark_used(archive)
                self.blobs.delete(ours.key)
                return False
            self._remove(archive)
            return True
        finally:
            self.blobs.delete(f"{archive}{_TOMBSTONE}")

    def _marked(self, suffix: str) -> dict[ArchiveId, float]:
        markers = (blob for blob in self.blobs.list() if blob.key.endswith(suffix))
        return {
            found: marker.written for marker in markers if (found := ArchiveId.parse(marker.key.removesuffix(suffix)))
        }

    def _remove(self, archive: ArchiveId) -> None:
        """The archive goes first, so that the next pass finds whatever a failure leaves."""
        for suffix in ("", _OWNER, self._unused, self._ours):
            self.blobs.delete(f"{archive}{suffix}")
