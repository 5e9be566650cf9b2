"""A runner's archive cache, so that cold starts go on while the api node is down.

Workers fetch from it over loopback, each by a URL that is good for one archive.
"""

import asyncio
import hmac
import os
import secrets
import shutil
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from aiohttp import web

from fissile.auth import presigned
from fissile.auth.certificates import Identity, as_https
from fissile.auth.keys import Keyring, mac
from fissile.base.aio import in_daemon_thread
from fissile.base.tasks import forever
from fissile.http import download
from fissile.http.web import listening
from fissile.model.archives import ArchiveId
from fissile.services.presigned_urls import presigned_url

KEPT_BYTES = 2 * 1024**3  # beyond what the runner's functions use now
CONNECT_SECONDS, READ_SECONDS = 5, 20


@dataclass(frozen=True)
class CachedCode:
    """The CodeUrls of one revision."""

    cache: "ArchiveCache"
    stored: ArchiveId | None

    def archive(self, namespace: str, url: str) -> ArchiveId | None:
        return self.stored

    def download(self, namespace: str, url: str) -> str:
        return self.cache.url_of(namespace, self.stored) if self.stored else url


class ArchiveCache:
    def __init__(
        self, folder: Path, shared: Keyring, tls: ssl.SSLContext | None, in_use: Callable[[], Collection[str]]
    ) -> None:
        """`in_use` gives the checksums that may not be dropped."""
        self.api_url = ""  # as the last balancer to assign a function reaches it
        self.listens = asyncio.Event()
        self._folder, self._tls, self._in_use = folder, tls, in_use
        self._keys = presigned.install_keys(shared)
        self._api = Identity.of_nodes(shared)
        self._own_key = secrets.token_bytes(32)
        self._fetching: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._port = 0

    async def run(self) -> NoReturn:
        shutil.rmtree(self._folder / "drafts", ignore_errors=True)
        app = web.Application()
        app.router.add_get("/{namespace}/{id:.+}", self._serve)
        async with listening(app, "127.0.0.1", 0) as self._port:
            self.listens.set()
            await forever()

    def url_of(self, namespace: str, archive: ArchiveId) -> str:
        path = f"/{namespace}/{archive}"
        return f"http://127.0.0.1:{self._port}{path}?key={self._key_for(path)}"

    def _key_for(self, path: str) -> str:
        return mac(self._own_key, path.encode(errors="replace"))

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        archive, namespace = ArchiveId.parse(request.match_info["id"]), request.match_info["namespace"]
        given = request.query.get("key", "").encode(errors="replace")
        if archive is None or not hmac.compare_digest(given, self._key_for(request.path).encode()):
            raise web.HTTPForbidden
        # By namespace, as the api node alone knows who may read an archive that names none.
        file = self._folder / f"{namespace}.{archive.sha256}"
        async with self._fetching[file.name]:
            if file.exists():
                os.utime(file)
            else:
                await self._fetch(namespace, archive, file)
        return web.FileResponse(file)

    async def _fetch(self, namespace: str, archive: ArchiveId, file: Path) -> None:
        # A name of its own, as the thread of a cancelled fetch may still be writing.
        draft, cancelled = self._folder / "drafts" / secrets.token_hex(8), threading.Event()
        api, tls, name = self.api_url, self._tls, None
        if api.startswith("http:"):  # never in the clear, whatever the URL says
            api, tls, name = as_https(api), self._api.client_context(), self._api.name
        url = presigned_url(api, self._keys, namespace, "read", archive)

        def fetch() -> None:
            direct = download.Direct(tls or ssl.create_default_context(), name, CONNECT_SECONDS)
            download.download(url, draft, cancelled, (), sha256=archive.sha256, timeout=READ_SECONDS, direct=direct)
            with draft.open("rb") as written:
                os.fsync(written.fileno())

        try:
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            await in_daemon_thread(fetch)  # a read from a frozen api node must not delay the runner's exit
            self._trim()
            draft.replace(file)
        except download.DownloadError as error:
            raise _bad_gateway(self.api_url, error) from None
        except OSError as error:
            raise web.HTTPInsufficientStorage(reason=f"the runner cannot keep the code: {error.strerror}") from None
        finally:
            cancelled.set()
            draft.unlink(missing_ok=True)

    def _trim(self) -> None:
        in_use, left = self._in_use(), KEPT_BYTES
        unused = [file for file in self._folder.glob("*.*") if file.suffix[1:] not in in_use]
        for file in sorted(unused, key=lambda file: -file.stat().st_mtime):
            if (left := left - file.stat().st_size) < 0:
                file.unlink()
                self._fetching.pop(file.name, None)


def _bad_gateway(api_url: str, error: download.DownloadError) -> web.HTTPError:
    """The reason phrase ends up in the Function's condition."""
    cause = error.cause if isinstance(error, download.NetworkError) else error
    if isinstance(error, download.BadStatus):
        what = f"answered {error.status}"
    elif isinstance(error, download.ChecksumMismatch):
        what = "sent other bytes than were stored"
    elif isinstance(cause, ssl.SSLError) and not isinstance(error, download.Interrupted):
        what = f"at {api_url} is not trusted by this runner; upgrade it, or check its certificate"
    else:
        what = f"at {api_url} cannot be reached from this runner ({type(cause).__name__})"
    return web.HTTPBadGateway(reason=f"the api node {what}")
