"""Opens the folder or the bucket that the settings name."""

import tempfile
from pathlib import Path

from fissile.base.errors import UserError, extra_hint
from fissile.services.archives.blobs.base import Blobs
from fissile.services.archives.blobs.folder import FolderBlobs
from fissile.settings.storage import ArchivePlace


def blobs_at(place: ArchivePlace) -> Blobs:
    folder = Path(place.folder or tempfile.gettempdir())
    if not place.bucket:
        return FolderBlobs(folder)
    try:
        from fissile.services.archives.blobs.s3 import S3Blobs
    except ModuleNotFoundError:
        raise UserError(f"A bucket needs boto3. {extra_hint('s3')}.") from None
    return S3Blobs(place, folder / ".staging")
