"""The staging folder, for files that are still being written."""

import errno
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fissile.services.archives.blobs.base import BlobsError, StorageFull

# Left free for the marks that deleting needs, and for the embedded node's database.
RESERVE_BYTES = 16 * 1024**2
_HINT = "Delete the Packages and archives that are not needed, or give it more space."


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageFull(f"The storage service's disk is full. {_HINT}") from error
        raise BlobsError(f"The storage service cannot use its disk: {error.strerror}. Check its volume.") from error


@contextmanager
def draft_in(staging: Path) -> Iterator[Path]:
    path = staging / secrets.token_hex(16)
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def check_free_space(staging: Path, size: int) -> None:
    with disk_errors():
        staging.mkdir(parents=True, exist_ok=True)
        free = max(shutil.disk_usage(staging).free - RESERVE_BYTES, 0)
    if size > free:
        raise StorageFull(
            f"The storage service's disk is full: the archive has {size:,} bytes, and {free:,} are free. {_HINT}"
        )


def sweep(staging: Path, before: float) -> None:
    """Removes what killed processes left. Another replica's drafts may be here too, and those keep changing."""
    for path in staging.glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < before:
                path.unlink()
