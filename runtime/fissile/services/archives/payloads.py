"""Stores the large bodies of async calls beside the archives. Only routers call it, and they delete what they wrote."""

from contextlib import closing, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from fissile.auth.keys import Keyring
from fissile.model.archives import UPLOADED_BY
from fissile.protocol import payloads
from fissile.protocol.peer import is_authorized
from fissile.services.archives.blobs import staging
from fissile.services.archives.blobs.base import Blobs, BlobsError, StorageFull, off_loop

FOLDER = "_payloads/"  # no namespace can have this name
BLOCK = 256 * 1024
# Anyone who reaches a route can send a payload, and a volume that they filled would take no deploy.
SPARE_BYTES = 256 * 1024**2
CHECKED_EVERY_BYTES = 8 * 1024**2


class PayloadApi:
    def __init__(self, blobs: Blobs, install: str, keys: Keyring) -> None:
        self._blobs, self._keys = blobs, keys
        self._suffix = f"{UPLOADED_BY}{install}"  # installs may share a bucket

    def routes(self) -> list[web.RouteDef]:
        """Each authenticates its own callers."""
        one = payloads.PATH + "/{name}"
        handlers = [("GET", payloads.PATH, self._list), ("PUT", one, self._put), ("GET", one, self._get)]
        handlers.append(("DELETE", one, self._delete))
        return [web.route(method, path, self._guarded(handler)) for method, path, handler in handlers]

    async def _put(self, request: web.Request) -> web.StreamResponse:
        key, folder, unchecked = self._key(request), self._blobs.staging, 0
        await off_loop(staging.check_free_space, folder, SPARE_BYTES)
        with staging.draft_in(folder) as draft, staging.disk_errors():
            with draft.open("xb") as file:
                async for block in request.content.iter_any():
                    await off_loop(file.write, block)
                    if (unchecked := unchecked + len(block)) > CHECKED_EVERY_BYTES:
                        await off_loop(staging.check_free_space, folder, SPARE_BYTES)
                        unchecked = 0
            await off_loop(self._blobs.put, key, draft)
        return web.Response()

    async def _get(self, request: web.Request) -> web.StreamResponse:
        if not (opened := await off_loop(self._blobs.open, self._key(request))):
            return web.Response(status=410)
        reply, (left, reader) = web.StreamResponse(), opened
        reply.content_length = left
        with closing(reader), suppress(BlobsError, OSError):
            await reply.prepare(request)
            while left and (block := await off_loop(reader.read, BLOCK)):
                await reply.write(block)
                left -= len(block)
        if left and request.transport:
            request.transport.abort()
        return reply

    async def _delete(self, request: web.Request) -> web.StreamResponse:
        await off_loop(self._blobs.delete, self._key(request))
        return web.Response()

    async def _list(self, _: web.Request) -> web.StreamResponse:
        ours = (blob for blob in await off_loop(self._blobs.list, FOLDER) if blob.key.endswith(self._suffix))
        return web.json_response({blob.key[len(FOLDER) : -len(self._suffix)]: blob.written for blob in ours})

    def _key(self, request: web.Request) -> str:
        if not payloads.NAME.fullmatch(name := request.match_info["name"]):
            raise web.HTTPBadRequest(text="that is not a payload's name")
        return f"{FOLDER}{name}{self._suffix}"

    def _guarded(self, handle: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            if not is_authorized(request, self._keys):
                return web.Response(status=401)
            try:
                return await handle(request)
            except web.RequestPayloadError:
                return web.Response(status=400)
            except BlobsError as error:
                return web.Response(status=507 if isinstance(error, StorageFull) else 503)

        return guarded
