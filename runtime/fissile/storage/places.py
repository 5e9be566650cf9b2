"""Opens the folder or the bucket that the settings name."""

import tempfile
from pathlib import Path

from fissile.model import extras
from fissile.model.errors import UserError
from fissile.model.settings.storage import ArchivePlace
from fissile.storage.blobs import Blobs
from fissile.storage.folder import FolderBlobs


def blobs_at(place: ArchivePlace, default_folder: Path | None = None) -> Blobs:
    folder = Path(place.folder or default_folder or tempfile.gettempdir())
    if not place.bucket:
        return FolderBlobs(folder)
    try:
        from fissile.storage.s3 import S3Blobs
    except ModuleNotFoundError:
        raise UserError(f"A bucket needs boto3. {extras.advice('s3')}.") from None
    return S3Blobs(place, folder / ".staging")
