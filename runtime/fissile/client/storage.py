"""The storage service, as one namespace sees it. A tenant's rights are enough."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPResponse
from urllib.parse import urlencode

import msgspec

from fissile.auth import presigned
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.keys import read_key
from fissile.client.packaging import progress_bar
from fissile.client.packaging.packing import Packed
from fissile.client.router import find_install
from fissile.client.services import Service
from fissile.http.blocking import REPLY_SECONDS, Body, Unreachable
from fissile.kube.errors import ApiError, Forbidden, NotFound
from fissile.model import archives
from fissile.model.archives import ArchiveId

# The reply to an upload comes once the service has copied all of it to its bucket.
UPLOAD_SECONDS = 600
RETRY_PAUSES = (0.5, 2.0)
_PASSING = (408, 502, 503, 504)


class _Renewed(msgspec.Struct):
    stored: bool


class Storage:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    def upload(self, packed: Packed) -> ArchiveId:
        """Sends nothing if the archive is there. Either way the pruner spares it for a while."""
        self._api.announce_target()
        archive = ArchiveId(self._namespace, packed.sha256)
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                self._upload(archive, packed)
                return archive
            except (ApiError, Unreachable) as error:
                if not pauses or (isinstance(error, ApiError) and error.status not in _PASSING):
                    raise
                time.sleep(pauses.pop(0))

    def named_by(self, url: str) -> ArchiveId | None:
        """None for a URL that is not the install's. Only the service knows its bucket, so it is asked about those."""
        if archives.SERVICE in url and (found := archives.named_by(url, self._install_namespace)):
            return found
        bucket = archives.bucket_in(url)
        if bucket and (found := archives.named_by(url, "", bucket)) and found.namespace in (None, self._namespace):
            with suppress(NotFound), self._ask("HEAD", "read", found) as reply:
                return found if reply.getheader("X-FISSION-BUCKET") == bucket else None
        return None

    def download(self, archive: ArchiveId) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with (
            self._ask("GET", "read", archive) as reply,
            progress_bar.metered("Downloading", reply.length or 0) as advance,
        ):
            for block in progress_bar.blocks(reply, advance):
                digest.update(block)
                yield block
            if reply.length:
                raise UserError(f"The download of archive {archive} broke off. Try again.")
        if digest.hexdigest() != archive.sha256:
            raise UserError(f"Archive {archive} is damaged in storage. Delete it with --force, and upload it again.")

    def check(self, archive: ArchiveId) -> None:
        """Raises unless it is there. A reply to HEAD could not say why not."""
        with self._ask("GET", "read", archive):
            pass

    def list(self) -> list[str]:
        with self._ask("GET", "list", None) as reply:
            return self._api.decoded(reply.read(), list[str])

    def delete(self, archive: ArchiveId, *, force: bool = False) -> None:
        """Without `force`, one that is in use is refused."""
        self._api.announce_target()
        with self._ask("DELETE", "delete", archive, query={"force": "true"} if force else None) as reply:
            reply.read()

    def _upload(self, archive: ArchiveId, packed: Packed) -> None:
        with self._ask("POST", "write", archive, path=archives.RENEW_PATH, query={"size": str(packed.size)}) as reply:
            if self._api.decoded(reply.read(), _Renewed).stored:
                return
        headers = {"Content-Length": str(packed.size), "Content-Type": "application/octet-stream"}
        with progress_bar.metered("Uploading", packed.size) as advance:
            body = progress_bar.blocks(packed.rewound(), advance)
            with self._ask("PUT", "write", archive, body=body, headers=headers) as reply:
                reply.read()

    @contextmanager
    def _ask(
        self,
        method: str,
        action: presigned.Action,
        archive: ArchiveId | None,
        *,
        path: str = archives.PATH,
        query: Mapping[str, str] | None = None,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse]:
        sent, named = dict(headers or {}), {"id": str(archive)} if archive else {}
        server: Api | Service = self._api
        if self._api.target.is_cluster:
            sent[presigned.HEADER] = presigned.sign(self._keys, action, named.get("id", ""), time.time())
            server = Service(self._api, self._install_namespace, archives.SERVICE, 80)
        target = f"{path}?{urlencode({'namespace': self._namespace, **named, **(query or {})})}"
        with server.open(method, target, body, sent, UPLOAD_SECONDS if body else REPLY_SECONDS) as reply:
            if reply.status != 200:
                raise self._api.refusal(reply.status, reply.read())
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
            "Check that the namespace is served, and ask for a deployer's rights in it.",
        )
