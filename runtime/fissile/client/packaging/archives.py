"""Packed code to the Archive that a Package holds, and back."""

import base64
import hashlib
import http.client
import urllib.request
from collections.abc import Iterator

from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.packaging.packing import Packed
from fissile.client.storage import Storage
from fissile.http.blocking import REPLY_SECONDS
from fissile.http.proxy_handler import ProxyHandler
from fissile.model.archives import MAX_ARCHIVE_BYTES, ArchiveId, named_by
from fissile.model.resources.package import MAX_LITERAL_BYTES, Archive
from fissile.model.schema.fields import Json


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_inline(packed: Packed) -> bool:
    return packed.size <= MAX_LITERAL_BYTES


def literal(packed: Packed) -> Json:
    return literal_of(packed.rewound().read())


def literal_of(code: bytes) -> Json:
    return {"type": "literal", "literal": base64.b64encode(code).decode()}


def store(api: Api, namespace: str, packed: Packed, *, dry_run: bool = False) -> Json:
    """The Archive for this code, uploaded if it is too large to inline. The same code gives the same Archive."""
    if is_inline(packed):
        return literal(packed)
    return (ArchiveId(namespace, packed.sha256) if dry_run else Storage(api, namespace).upload(packed)).archive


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


def content(api: Api, namespace: str, archive: Archive) -> Iterator[bytes]:
    if archive.literal:
        yield base64.b64decode(archive.literal)
        return
    digest = hashlib.sha256()
    storage = Storage(api, namespace)
    stored = storage.named_by(archive.url)
    for chunk in storage.download(stored) if stored else _download(archive.url):
        digest.update(chunk)
        yield chunk
    if archive.checksum.sum and digest.hexdigest() != archive.checksum.sum.lower():
        raise UserError(f"{archive.url} no longer has the Package's checksum. Update the Package if that is expected.")


def _download(url: str) -> Iterator[bytes]:
    size = 0
    try:
        if not is_url(url):
            raise ValueError("it is not an http:// or https:// URL")
        with urllib.request.build_opener(ProxyHandler()).open(url, timeout=REPLY_SECONDS) as reply:
            while chunk := reply.read(64 * 1024):
                if (size := size + len(chunk)) > MAX_ARCHIVE_BYTES:
                    raise ValueError(f"it is over {MAX_ARCHIVE_BYTES >> 20} MiB")
                yield chunk
            if reply.length:
                raise ValueError("the server stopped before the end")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {url}: {error}. Check the URL.") from None
