"""A Package's Archive: made from packed code or a URL, and read back."""

import base64
import hashlib
from collections.abc import Generator, Iterator

from fissile.base.errors import UserError, with_full_stop
from fissile.client.api import Api
from fissile.client.packaging.packing import Packed
from fissile.client.packaging.storage import Storage
from fissile.http import download
from fissile.http.blocking import RESPONSE_SECONDS
from fissile.model.archives import MAX_ARCHIVE_BYTES, ArchiveId, named_by
from fissile.model.resources.package import MAX_LITERAL_BYTES, Archive
from fissile.model.schema.fields import Json


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_inline(packed: Packed) -> bool:
    return packed.size <= MAX_LITERAL_BYTES


def literal(packed: Packed) -> Json:
    return literal_of(packed.rewound().read()) | _named(packed)


def literal_of(code: bytes) -> Json:
    return {"type": "literal", "literal": base64.b64encode(code).decode()}


def store(api: Api, namespace: str, packed: Packed, *, dry_run: bool = False) -> Json:
    """The Archive for this code, uploaded if it is too large to inline. The same code gives the same Archive."""
    if is_inline(packed):
        return literal(packed)
    if not dry_run:
        Storage(api, namespace).upload(packed)
    return stored(namespace, packed)


def stored(namespace: str, packed: Packed) -> Json:
    """The Archive that this code has once it is uploaded."""
    return ArchiveId(namespace, packed.sha256).archive | _named(packed)


def _named(packed: Packed) -> Json:
    return {"filename": packed.filename} if packed.filename else {}


def remote(url: str, sha256: str | None, *, insecure: bool = False) -> Json:
    """Code that stays where it is. Unless the checksum is given or waived, this downloads it once to learn it."""
    if not sha256 and (stored := named_by(url, "")):
        sha256 = stored.sha256  # no download could reach that URL, and it holds its checksum
    if not sha256 and not insecure:
        digest = hashlib.sha256()
        for chunk in _download(url):
            digest.update(chunk)
        sha256 = digest.hexdigest()
    return {"type": "url", "url": url, **({"checksum": {"type": "sha256", "sum": sha256}} if sha256 else {})}


def content(api: Api, namespace: str, archive: Archive) -> Generator[bytes, None, None]:
    if archive.literal:
        yield base64.b64decode(archive.literal)
        return
    storage = Storage(api, namespace)
    stored = storage.named_by(archive.url)
    try:
        blocks = storage.download(stored) if stored else _download(archive.url)
        yield from download.copy_verified(blocks, archive.checksum.sum)
    except download.ChecksumMismatch:
        hint = "Update the Package if that is expected."
        raise UserError(f"{archive.url} no longer has the Package's checksum.", hint) from None


def _download(url: str) -> Iterator[bytes]:
    hint = "Check the URL."
    try:
        if not is_url(url):
            raise download.DownloadError("it is not an http:// or https:// URL")
        yield from download.stream(url, MAX_ARCHIVE_BYTES, RESPONSE_SECONDS)
        return
    except download.TooLarge:
        cause = f"it is over {MAX_ARCHIVE_BYTES >> 20} MiB"
    except download.Interrupted:
        cause = "the server stopped before the end"
    except download.BadStatus as error:
        cause = f"HTTP Error {error.status}: {error.reason}"
    except download.DownloadError as error:
        cause = error.message
        hint = f"{error.hint} {hint}" if error.hint else hint
    raise UserError(f"Cannot download {url}: {with_full_stop(cause)}", hint)
