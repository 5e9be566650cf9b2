"""Presigned URLs: short-lived URLs with which a worker fetches or stores one archive, and can do nothing else."""

import time
from typing import Protocol
from urllib.parse import urlencode

from fissile.auth import presigned
from fissile.auth.keys import Keyring
from fissile.model import archives
from fissile.model.archives import ArchiveId, ForeignArchive
from fissile.services.context import Context


def presigned_url(
    service: str, install_keys: Keyring, namespace: str, action: presigned.Action, archive: ArchiveId
) -> str:
    token = presigned.sign(presigned.namespace_keys(install_keys, namespace), action, str(archive), time.time())
    query = urlencode({"id": str(archive), "namespace": namespace, presigned.PARAMETER: token})
    return f"{service}{archives.PATH}?{query}"


class CodeUrls(Protocol):
    """What it takes to tell a worker where its code is."""

    def archive(self, namespace: str, url: str) -> ArchiveId | None: ...

    def download(self, namespace: str, url: str) -> str: ...


class PresignedUrls:
    """Makes presigned URLs. Make one just before it is used, and never store or log it."""

    def __init__(self, context: Context) -> None:
        self._keys = presigned.install_keys(context.keys)
        self._install_namespace = context.settings.namespace
        self._bucket = context.platform.archive_place.bucket
        self._archives_url = context.platform.archives_url

    def archive(self, namespace: str, url: str) -> ArchiveId | None:
        """What a Package's URL names, or None if it is not in our storage. Raises ForeignArchive."""
        if found := archives.named_by(url, self._install_namespace, self._bucket):
            found.check_owner(namespace)
        elif archives.id_in(url, self._install_namespace) is not None:
            raise ForeignArchive(
                "The archive was stored by another platform. Run `fissile archive import`, or upload the code again."
            )
        return found

    def download(self, namespace: str, url: str) -> str:
        """Where a worker GETs a Package's URL. One that is not ours stays as it is. Raises ForeignArchive."""
        found = self.archive(namespace, url)
        return self._sign(namespace, "read", found) if found else url

    def upload(self, namespace: str, sha256: str) -> str:
        """Where a worker PUTs the bytes that have this checksum. `ArchiveId(namespace, sha256)` then names them."""
        return self._sign(namespace, "write", ArchiveId(namespace, sha256))

    def _sign(self, namespace: str, action: presigned.Action, archive: ArchiveId) -> str:
        return presigned_url(self._archives_url(), self._keys, namespace, action, archive)
