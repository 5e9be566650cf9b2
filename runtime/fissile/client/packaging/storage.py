"""The storage service's client, for one namespace. A tenant's permissions are enough."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from urllib.parse import urlencode

import msgspec

from fissile.auth import presigned
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.base.retries import retry
from fissile.client.api import Api, read_key
from fissile.client.packaging import progress_bar
from fissile.client.packaging.packing import Packed
from fissile.client.router import find_install
from fissile.client.services import Service
from fissile.http.blocking import RESPONSE_SECONDS, Body, Response, Truncated, Unreachable
from fissile.http.download import ChecksumMismatch, copy_verified
from fissile.kube.errors import ApiError, Forbidden, NotFound
from fissile.model import archives
from fissile.model.archives import ArchiveId

# The reply to an upload comes once the service has copied all of it to its bucket.
UPLOAD_SECONDS = 600
RETRY_PAUSES = (0.5, 2.0)
_TRANSIENT = (408, 502, 503, 504)


class _Renewed(msgspec.Struct):
    stored: bool


def _upload_delay(error: Exception, failures: int) -> float | None:
    is_transient = isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in _TRANSIENT)
    return RETRY_PAUSES[failures - 1] if is_transient and failures <= len(RETRY_PAUSES) else None


class Storage:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    def upload(self, packed: Packed) -> ArchiveId:
        """Sends nothing if the archive is there. Either way the pruner spares it for a while."""
        self._api.announce_target()
        archive = ArchiveId(self._namespace, packed.sha256)
        retry(lambda: self._upload(archive, packed), _upload_delay)
        return archive

    def named_by(self, url: str) -> ArchiveId | None:
        """None for a URL that is not the install's. Only the service knows its bucket, so it is asked about those."""
        if archives.SERVICE in url and (found := archives.named_by(url, self._install_namespace)):
            return found
        bucket = archives.bucket_in(url)
        if bucket and (found := archives.named_by(url, "", bucket)) and found.namespace in (None, self._namespace):
            with suppress(NotFound), self._request("HEAD", "read", found) as reply:
                return found if reply.getheader("X-FISSION-BUCKET") == bucket else None
        return None

    def download(self, archive: ArchiveId) -> Iterator[bytes]:
        try:
            with self._request("GET", "read", archive) as reply:
                yield from copy_verified(progress_bar.downloading(reply), archive.sha256)
        except Truncated:
            raise UserError(f"The download of archive {archive} broke off.", "Try again.") from None
        except ChecksumMismatch:
            hint = "Delete it with --force, and upload it again."
            raise UserError(f"Archive {archive} is damaged in storage.", hint) from None

    def check(self, archive: ArchiveId) -> None:
        """Raises unless it is there. A reply to HEAD could not say why not."""
        with self._request("GET", "read", archive):
            pass

    def list(self) -> list[str]:
        with self._request("GET", "list", None) as reply:
            return self._api.decoded(reply.read(), list[str])

    def delete(self, archive: ArchiveId, *, force: bool = False) -> None:
        """Without `force`, one that is in use is refused."""
        self._api.announce_target()
        with self._request("DELETE", "delete", archive, query={"force": "true"} if force else None) as reply:
            reply.read()

    def _upload(self, archive: ArchiveId, packed: Packed) -> None:
        with self._request(
            "POST", "write", archive, path=archives.RENEW_PATH, query={"size": str(packed.size)}
        ) as reply:
            if self._api.decoded(reply.read(), _Renewed).stored:
                return
        headers = {"Content-Length": str(packed.size), "Content-Type": "application/octet-stream"}
        with progress_bar.shown("Uploading", packed.size) as advance:
            body = progress_bar.blocks(packed.rewound(), advance)
            with self._request("PUT", "write", archive, body=body, headers=headers) as reply:
                reply.read()

    @contextmanager
    def _request(
        self,
        method: str,
        action: presigned.Action,
        archive: ArchiveId | None,
        *,
        path: str = archives.PATH,
        query: Mapping[str, str] | None = None,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Response]:
        sent, named = dict(headers or {}), {"id": str(archive)} if archive else {}
        server: Api | Service = self._api
        if self._api.target.is_cluster:
            sent[presigned.HEADER] = presigned.sign(self._keys, action, named.get("id", ""), time.time())
            server = Service(self._api, self._install_namespace, archives.SERVICE, 80)
        target = f"{path}?{urlencode({'namespace': self._namespace, **named, **(query or {})})}"
        with server.open(method, target, body, sent, UPLOAD_SECONDS if body else RESPONSE_SECONDS) as reply:
            if reply.status != 200:
                raise self._api.error_in(reply.status, reply.read())
            yield reply

    @cached_property
    def _install_namespace(self) -> str:
        return find_install(self._api).namespace

    @cached_property
    def _keys(self) -> Keyring:
        if own := read_key(self._api, self._namespace, archives.NAMESPACE_KEY_SECRET):
            return own
        if install := read_key(self._api, self._install_namespace, archives.INSTALL_KEY_SECRET):
            return presigned.namespace_keys(install, self._namespace)
        raise Forbidden(
            f"Cannot read the Secret {archives.NAMESPACE_KEY_SECRET!r} in namespace {self._namespace!r}, which opens "
            "its archives.",
            "Check that the namespace is served, and ask for a deployer's permissions in it.",
        )
