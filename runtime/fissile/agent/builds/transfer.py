"""Downloads a build's source and uploads its result. These calls block."""

import http.client
import os
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from fissile.agent.archive import BadArchive, unpack
from fissile.agent.files import ZIP_MAGIC, decode_literal, download_code
from fissile.http.download import BadStatus, retry_pausing
from fissile.protocol.agent import Code, LoadFailed
from fissile.protocol.builds import BuildFailed

# An outage of our own storage is waited out for five minutes, which is half of a presigned URL's life.
STORAGE_PAUSES = (0.5, 1, 2, 4, 8, *[15] * 19)
REPLY_SECONDS = 900  # it responds only once a bucket has all of it
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


def fetch_source(source: Code, staging: Path, command: str, cancelled: threading.Event, *, stored: bool) -> Path:
    """A file or a folder within `staging`. A wrapping folder stays if `command` is a path through it."""
    archive, folder = staging / "archive", staging / "unpacked"
    try:
        if "literal" in source:
            archive.write_bytes(decode_literal(source))
        else:
            download_code(source, archive, cancelled, STORAGE_PAUSES if stored else None)
    except LoadFailed as failed:
        raise BuildFailed(failed.error["type"], failed.error["message"]) from None
    with archive.open("rb") as file:
        if file.read(4) not in ZIP_MAGIC:
            archive.chmod(0o777)
            return archive
    try:
        unpack(archive, folder, entry_point=command if "/" in command else "", cancelled=cancelled)
    except BadArchive as error:
        raise BuildFailed("BadArchive", str(error)) from None
    # The builder may be another user, and builds change their source in place.
    for path in (folder, *(Path(parent, name) for parent, dirs, files in os.walk(folder) for name in dirs + files)):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | (0o777 if path.is_dir() else 0o666))
    return folder


def upload(archive: Path, url: str, cancelled: threading.Event) -> None:
    def is_transient(error: Exception) -> bool:
        return error.status in (502, 503, 504) if isinstance(error, BadStatus) else isinstance(error, _NETWORK_ERRORS)

    try:
        retry_pausing(lambda: _put(archive, url), is_transient, STORAGE_PAUSES, cancelled)
        return
    except BadStatus as error:
        cause = error.reason
    except _NETWORK_ERRORS as error:
        cause = f"the storage service cannot be reached: {error}"
    raise BuildFailed("UploadFailed", f"could not store the result: {cause}")


def _put(archive: Path, url: str) -> None:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=REPLY_SECONDS, blocksize=256 * 1024)
    try:
        connection.connect()
        with archive.open("rb") as file:
            headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
            with suppress(ConnectionError):  # an error response may come before the body has gone
                connection.request("PUT", f"{parts.path}?{parts.query}", file, headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise BadStatus(reply.status, reply.reason)
    finally:
        connection.close()
