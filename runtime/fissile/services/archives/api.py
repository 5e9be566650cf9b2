"""The storage service's HTTP API: Fission's `/v1/archive`, plus PUT by checksum and renewal of a stored archive."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fissile.base.errors import UserError
from fissile.kube.errors import ApiError
from fissile.kube.rest import failure
from fissile.model import archives
from fissile.model.archives import MAX_ARCHIVE_BYTES, ArchiveId, ForeignArchive
from fissile.services.archives import multipart
from fissile.services.archives.auth import ArchiveApiError, ArchiveAuthenticator, Principal
from fissile.services.archives.blobs import staging
from fissile.services.archives.blobs.base import BlobsError, StorageFull, off_loop
from fissile.services.archives.metrics import ArchiveMetrics
from fissile.services.archives.store import ArchiveStore
from fissile.settings.storage import StorageSettings

log = logging.getLogger(__name__)

BLOCK = 256 * 1024
IDLE_TIMEOUT_SECONDS = 60
FORM_OVERHEAD_BYTES = 64 * 1024
# Anyone can send a body whose signature turns out false, so such bodies get little disk. The size is Fission's own.
MAX_UNVERIFIED_BYTES = 256 * 1024**2
UNVERIFIED_AT_ONCE = 4
UNVERIFIED_SECONDS = 600

Users = Callable[[ArchiveId, str | None], Awaitable[list[str]]]  # given the archive and its owner


class ArchiveApi:
    def __init__(
        self, store: ArchiveStore, auth: ArchiveAuthenticator, users: Users, settings: StorageSettings, bucket: str = ""
    ) -> None:
        self._store, self._authenticator, self._users, self._bucket = store, auth, users, bucket
        self._quota = settings.namespace_quota_mib * 1024**2
        self._unverified = asyncio.Semaphore(UNVERIFIED_AT_ONCE)
        self.metrics = ArchiveMetrics()

    def routes(self) -> list[web.RouteDef]:
        """Each authenticates its own callers."""
        return [
            web.get(archives.PATH, self._counted(self._get), allow_head=False),
            web.head(archives.PATH, self._counted(self._head)),
            web.post(archives.PATH, self._counted(self._post)),
            web.put(archives.PATH, self._counted(self._put)),
            web.delete(archives.PATH, self._counted(self._delete)),
            web.post(archives.RENEW_PATH, self._counted(self._renew)),
        ]

    async def idle(self) -> None:
        while self.metrics.open:
            await asyncio.sleep(0.05)

    async def _get(self, request: web.Request) -> web.StreamResponse:
        if "id" not in request.query:
            found = await off_loop(self._store.list, self._authenticator.authenticate(request, "list").namespace)
            return web.json_response([blob.key for blob in found])
        archive = await self._owned(request, self._authenticator.authenticate(request, "read"))
        if not (opened := await off_loop(self._store.blobs.open, str(archive))):
            raise _missing(404)
        reply = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        left, reader = opened
        reply.content_length = left
        with closing(reader):
            try:
                await reply.prepare(request)
                # Nothing is awaited after the last byte: a client that has it leaves, which cancels this.
                while left and (block := await off_loop(reader.read, BLOCK)):
                    async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                        await reply.write(block)
                    self.metrics.sent_bytes += len(block)
                    left -= len(block)
            except (BlobsError, OSError) as error:
                # Too late for a status. The reply falls short of its length, which a client takes for a failure.
                log.warning("download broke off", extra={"archive": str(archive), "error": repr(error)})
                if request.transport:
                    request.transport.abort()
            finally:
                self.metrics.broken_downloads += bool(left)
        return reply

    async def _head(self, request: web.Request) -> web.StreamResponse:
        archive = await self._owned(request, self._authenticator.authenticate(request, "read"))
        if not (blob := await off_loop(self._store.blobs.stat, str(archive))):
            raise _missing(404)
        headers = {"Content-Length": str(blob.size), "X-FISSION-STORAGETYPE": "s3" if self._bucket else "local"}
        return web.Response(headers=headers | ({"X-FISSION-BUCKET": self._bucket} if self._bucket else {}))

    async def _delete(self, request: web.Request) -> web.StreamResponse:
        archive = await self._owned(request, self._authenticator.authenticate(request, "delete"))
        stored = await off_loop(self._store.blobs.stat, str(archive))
        if stored and request.query.get("force") != "true":
            await self._check_unused(archive)
        if not await off_loop(self._store.delete, archive):
            raise _missing(400)  # as Fission does
        return web.Response()

    async def _check_unused(self, archive: ArchiveId) -> None:
        try:
            users = await self._users(archive, await off_loop(self._store.owner, archive))
        except ApiError as error:
            raise ArchiveApiError(503, f"Cannot tell whether the archive is in use: {error}. Try again.") from None
        if users:
            more = f" and {len(users) - 3} more" if users[3:] else ""
            raise ArchiveApiError(
                409,
                f"The archive is in use by {', '.join(users[:3])}{more}. "
                "Delete what uses it, or run `fissile archive delete` with --force.",
            )

    async def _renew(self, request: web.Request) -> web.StreamResponse:
        """With `size`, an upload that would be refused is refused before it starts."""
        caller = self._authenticator.authenticate(request, "write")
        if caller.unverified:
            raise UserError("A renewal has no body. Leave it out.")
        archive = _to_write(request, caller)
        stored = await off_loop(self._store.renew, archive)
        if not stored:
            size = _size(request.query.get("size", "0"), "`size`")
            await off_loop(staging.check_free_space, self._store.blobs.staging, size)
            await off_loop(self._check_quota, archive.namespace, size)
        return web.json_response({"id": str(archive), "stored": stored})

    async def _put(self, request: web.Request) -> web.StreamResponse:
        caller = self._authenticator.authenticate(request, "write")
        archive = _to_write(request, caller)
        async with self._received(request, caller, MAX_ARCHIVE_BYTES) as (draft, size, sha256):
            if sha256 != archive.sha256:
                raise UserError(f"The bytes that arrived have the SHA-256 {sha256}, not the id's. Upload them again.")
            return await self._keep(archive, draft, size)

    async def _post(self, request: web.Request) -> web.StreamResponse:
        caller = self._authenticator.authenticate(request, "write")
        boundary = multipart.boundary_of(request.headers.get("Content-Type", ""))
        stated = _size(request.headers.get("X-File-Size", ""), "The header X-File-Size")
        # A presigned token names its archive, whichever way that is sent.
        named = _to_write(request, caller) if "id" in request.query else None
        async with self._received(request, caller, stated + FORM_OVERHEAD_BYTES) as (draft, _, _):
            with staging.disk_errors():
                size, sha256 = await off_loop(multipart.reduce_to_field, draft, boundary, "uploadfile")
            if size != stated:
                raise UserError(f"X-File-Size says {stated} bytes, but the file has {size}. Upload it again.")
            archive = ArchiveId(caller.namespace, sha256) if caller.namespace else ArchiveId.unassigned(sha256)
            if named not in (None, archive):
                raise UserError(f"The file has the SHA-256 {sha256}, not the id's. Upload it again.")
            return await self._keep(archive, draft, size)

    async def _keep(self, archive: ArchiveId, draft: Path, size: int) -> web.Response:
        if self._quota and not await off_loop(self._store.blobs.stat, str(archive)):
            await off_loop(self._check_quota, archive.namespace, size)
        await off_loop(self._store.add, archive, draft)
        self.metrics.received_bytes += size
        return web.json_response({"id": str(archive)})

    @asynccontextmanager
    async def _received(
        self, request: web.Request, caller: Principal, limit: int
    ) -> AsyncIterator[tuple[Path, int, str]]:
        """The body as a file, with its size and SHA-256, from a caller who is now verified."""
        limit = min(limit, MAX_UNVERIFIED_BYTES) if caller.unverified else limit
        if (request.content_length or 0) > limit:
            raise _too_large(limit)
        await off_loop(staging.check_free_space, self._store.blobs.staging, request.content_length or 0)
        with staging.draft_in(self._store.blobs.staging) as draft:
            if caller.unverified:
                async with asyncio.timeout(UNVERIFIED_SECONDS), self._unverified:
                    size, sha256 = await _spool(request, draft, limit)
                self._authenticator.check_signature(request, sha256)
            else:
                size, sha256 = await _spool(request, draft, limit)
            yield draft, size, sha256

    async def _owned(self, request: web.Request, caller: Principal) -> ArchiveId:
        if "id" not in request.query:
            raise UserError("The request names no archive. Give its `id`.")
        if not (archive := ArchiveId.parse(request.query["id"])):
            raise _missing(400 if request.method == "DELETE" else 404)
        if caller.namespace:
            await off_loop(self._store.claim, archive, caller.namespace)
        return archive

    def _check_quota(self, namespace: str | None, size: int) -> None:
        if self._quota and namespace and size + sum(blob.size for blob in self._store.list(namespace)) > self._quota:
            raise StorageFull(
                f"Namespace {namespace!r} would pass its quota of {self._quota >> 20} MiB of archives. "
                "Delete those that are not needed, or ask for a higher namespaceQuotaMib."
            )

    def _counted(self, handle: Handler) -> Handler:
        async def counted(request: web.Request) -> web.StreamResponse:
            self.metrics.open += 1
            status = 500
            try:
                reply = await _or_error(handle, request)
                status = reply.status
                return reply
            except (ConnectionError, asyncio.CancelledError):
                status = 499
                raise
            finally:
                self.metrics.open -= 1
                self.metrics.requests[request.method, status] += 1

        return counted


async def _or_error(handle: Handler, request: web.Request) -> web.StreamResponse:
    try:
        return await handle(request)
    except ArchiveApiError as error:
        return _error_response(error.status, str(error))
    except UserError as error:
        return _error_response(403 if isinstance(error, ForeignArchive) else 400, str(error))
    except BlobsError as error:
        log.warning("storage failed", extra={"error": str(error)})
        return _error_response(507 if isinstance(error, StorageFull) else 503, str(error))
    except TimeoutError:
        return _error_response(408, "The upload stalled. Send it again.")


async def _spool(request: web.Request, draft: Path, limit: int) -> tuple[int, str]:
    digest, size = hashlib.sha256(), 0
    with staging.disk_errors():
        file = draft.open("xb", buffering=0)

    def keep(block: bytes) -> None:
        digest.update(block)
        with staging.disk_errors():
            while block:  # a disk that fills takes a part
                block = block[file.write(block) :]

    with file:
        while True:
            try:
                async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                    block = await request.content.readany()
            except (ConnectionError, web.RequestPayloadError):
                raise UserError("The upload broke off. Send it again.") from None
            if not block:
                return size, digest.hexdigest()
            if (size := size + len(block)) > limit:
                raise _too_large(limit)
            await off_loop(keep, block)


def _to_write(request: web.Request, caller: Principal) -> ArchiveId:
    archive = ArchiveId.parse(request.query.get("id", ""))
    if archive is None or archive.namespace is None:
        raise UserError("`id` must be NAMESPACE/SHA256, with the checksum in lower-case hex. Correct it.")
    archive.check_owner(caller.namespace or archive.namespace)
    return archive


def _size(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise UserError(f"{what} must be the archive's size in bytes. Set it.")
    if int(text) > MAX_ARCHIVE_BYTES:
        raise _too_large(MAX_ARCHIVE_BYTES)
    return int(text)


def _too_large(limit: int) -> ArchiveApiError:
    fix = "Upload it with `fissile`." if limit == MAX_UNVERIFIED_BYTES else "Leave out what the function does not need."
    return ArchiveApiError(413, f"The upload is over its limit of {limit:,} bytes. {fix}")


def _missing(status: int) -> ArchiveApiError:
    return ArchiveApiError(status, "There is no such archive in storage. Upload the code again.")


def _error_response(status: int, message: str) -> web.Response:
    """The message is the reason phrase too, which is all that a worker shows of a failed download."""
    phrase = " ".join(message.encode("ascii", "replace").decode().split())[:300]
    body = failure(status, HTTPStatus(status).phrase.replace(" ", ""), message)
    return web.json_response(body, status=status, reason=phrase)
