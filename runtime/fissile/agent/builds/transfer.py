"""Getting a source and sending a result. These calls block."""

import base64
import hashlib
import http.client
import os
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from fissile.agent.archive import BadArchive, unpack
from fissile.agent.builds.failure import BuildFailed
from fissile.agent.files import ZIP_MAGIC, check_sum
from fissile.http.download import download
from fissile.protocol.agent import Code, LoadFailed

# An outage of our own storage is waited out for five minutes, which is half of a link's life.
STORAGE_PAUSES = (0.5, 1, 2, 4, 8, *[15] * 19)
REPLY_SECONDS = 900  # it answers only once a bucket has all of it


def fetch_source(source: Code, staging: Path, command: str, cancelled: threading.Event, *, stored: bool) -> Path:
    """A file or a folder within `staging`. A wrapping folder stays if `command` is a path through it."""
    archive, folder = staging / "archive", staging / "unpacked"
    try:
        if "literal" in source:
            archive.write_bytes(content := base64.b64decode(source["literal"]))
            check_sum(source, hashlib.sha256(content).hexdigest())
        else:
            check_sum(source, download(source["url"], archive, cancelled, STORAGE_PAUSES if stored else ()))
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
    for pause in (*STORAGE_PAUSES, None):
        try:
            status, problem = _put(archive, url)
        except (OSError, http.client.HTTPException) as error:
            status, problem = 503, f"the storage service cannot be reached: {error}"
        if status == 200:
            return
        if status not in (502, 503, 504) or pause is None or cancelled.wait(pause):
            raise BuildFailed("UploadFailed", f"could not store the result: {problem}")


def _put(archive: Path, url: str) -> tuple[int, str]:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=REPLY_SECONDS, blocksize=256 * 1024)
    try:
        connection.connect()
        with archive.open("rb") as file:
            headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
            with suppress(ConnectionError):  # a refusal may come before the body has gone
                connection.request("PUT", f"{parts.path}?{parts.query}", file, headers)
        reply = connection.getresponse()
        return reply.status, reply.reason
    finally:
        connection.close()
