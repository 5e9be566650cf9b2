"""Archive ids, and the URLs by which a Package refers to a stored archive.

A Package's URL holds no address, key or time, so it outlives restarts and rotations. Nobody fetches it as it is.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from fissile.base.errors import UserError
from fissile.model.schema.fields import Json
from fissile.model.schema.objectmeta import is_dns_label

MAX_ARCHIVE_BYTES = 4 * 1024**3

SERVICE = "storagesvc"
PATH = "/v1/archive"
RENEW_PATH = f"{PATH}/renew"

KEY_PURPOSE = "archives"  # a namespace's key is the install's, `derive`d for this
# Each holds one key, as raw bytes under `key`.
NAMESPACE_KEY_SECRET = "fissile-key-archives"  # in a served namespace, and good for that one
INSTALL_KEY_SECRET = "fissile-key-archives-all"  # in the install namespace: `Keyring.for_fission_service(SERVICE)`

# Fission's CLI names no namespace when it uploads. Such an archive belongs to the first one that uses it.
UNASSIGNED = "_uploads"
UPLOADED_BY = ".by-"  # between an archive's id and an install's, in the name of the marker stored beside it

_NAME = re.compile(r"[0-9a-f]{64}(-[0-9a-f]{32})?")
_BUCKET_URL = re.compile(r"https://([a-z0-9.-]{3,63})\.s3\.amazonaws\.com/([^?#]*)")


class ForeignArchive(UserError):
    """The archive belongs to another namespace."""


@dataclass(frozen=True)
class ArchiveId:
    """`NAMESPACE/SHA256`, or `_uploads/SHA256-TICKET`, where the ticket keeps it from being guessed."""

    folder: str
    name: str

    @classmethod
    def unassigned(cls, sha256: str) -> Self:
        return cls(UNASSIGNED, f"{sha256}-{secrets.token_hex(16)}")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        folder, _, name = text.partition("/")
        found = _NAME.fullmatch(name)
        return cls(folder, name) if found and (folder == UNASSIGNED if found[1] else is_dns_label(folder)) else None

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def namespace(self) -> str | None:
        return None if self.folder == UNASSIGNED else self.folder

    @property
    def sha256(self) -> str:
        return self.name[:64]

    @property
    def url(self) -> str:
        return f"http://{SERVICE}{PATH}?{urlencode({'id': str(self)})}"

    @property
    def archive(self) -> Json:
        """As a Package's `source` or `deployment`."""
        return {"type": "url", "url": self.url, "checksum": {"type": "sha256", "sum": self.sha256}}

    def check_owner(self, namespace: str) -> None:
        """Only the storage service knows who owns an unassigned archive, and checks that itself."""
        if self.namespace not in (None, namespace):
            raise ForeignArchive(
                f"The archive belongs to namespace {self.namespace!r}.", f"Upload the code in {namespace!r} as well."
            )


def named_by(url: str, install_namespace: str, bucket: str = "") -> ArchiveId | None:
    """None for a URL that names no archive of this install's."""
    if (stated := id_in(url, install_namespace)) is not None:
        return ArchiveId.parse(stated)
    found = _BUCKET_URL.fullmatch(url)
    return ArchiveId.parse(unquote(found[2])) if found and found[1] == bucket else None


def urls_in(raw: Json) -> Iterator[str]:
    """The archive URLs of a raw Package or Revision, so that one which no longer parses still counts."""
    for field in ("source", "deployment", "code"):
        if url := ((raw.get("spec") or {}).get(field) or {}).get("url"):
            yield url


def id_in(url: str, install_namespace: str) -> str | None:
    """What a URL of this install's storage service gives as the id, which may be none of ours."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or port not in (None, 80, 443):
        return None
    own = f"{SERVICE}.{install_namespace}"
    if parts.path == PATH and (host in (SERVICE, own, f"{own}.svc") or host.startswith(f"{own}.svc.")):
        return parse_qs(parts.query).get("id", [""])[0]
    return None


def bucket_in(url: str) -> str | None:
    """The bucket of an S3 URL as Fission's CLI writes it, for any server. One with a query is signed for S3 itself."""
    found = _BUCKET_URL.fullmatch(url)
    return found[1] if found else None
