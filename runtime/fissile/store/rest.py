"""The async Kubernetes client, as a Store: `kube/rest.py` over aiohttp, to a cluster or an embedded node.

A create or a patch is sent again only where the server has said that it did nothing: after 429, and after 401
if the credential has changed. aiohttp also repeats the other, idempotent, requests once on a dead connection.
Each watch asks the server to end it after a while, so one that outlasts that in silence has lost its connection.
"""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from fissile import __version__
from fissile.base.errors import UserError
from fissile.http import proxies
from fissile.kube import kubeconfig, rest
from fissile.kube.errors import Expired, Invalid, Unavailable
from fissile.kube.kubeconfig import ClusterConfig
from fissile.kube.rest import Query, Selector, Throttle, object_path
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json
from fissile.store.base import Event, Listing

FIELD_MANAGER = "fissile"
REFRESH_SECONDS = 60
MAX_EVENT_BYTES = 16 * 1024 * 1024


class _Credential:
    """An Authorization header that rotates. `read` may block, and is asked again each minute and after a 401."""

    def __init__(self, read: kubeconfig.Authorization) -> None:
        self._read = read
        self._header = read()
        self._read_at = time.monotonic()

    async def header(self, *, rejected: bool = False) -> str | None:
        if rejected or time.monotonic() - self._read_at > REFRESH_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._header = await asyncio.to_thread(self._read) or self._header
            except (OSError, UserError):
                return self._header  # the last one may well be good still, and the server will say if not
        return self._header


class RestStore:
    """A Store over the Kubernetes REST API. Use it with `async with`, or call `close`."""

    def __init__(
        self,
        server: str | ClusterConfig,
        token: str | None = None,
        *,
        qps: float = 100,  # 0 is no limit
        burst: int = 200,
        timeout: float = 30,  # for a whole request
        watch_seconds: int = 48,  # after which the server ends a watch; a quarter more in silence is Unavailable
        page_size: int = 250,
    ) -> None:
        self._config = ClusterConfig(server, lambda: token and f"Bearer {token}") if isinstance(server, str) else server
        self._credential, self._throttle = _Credential(self._config.authorization), Throttle(qps, burst)
        self._timeout, self._watch_seconds, self._page_size = timeout, watch_seconds, page_size
        self.url = self._config.url.rstrip("/")
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    def from_kubeconfig(cls, context: str | None = None, path: Path | str | None = None) -> Self:
        found = kubeconfig.from_files(str(path or kubeconfig.default_paths()), context)
        if proxy := found.proxy or (proxies.proxy_for(found.url) if found.url.startswith("https:") else None):
            proxies.parse(proxy)  # aiohttp's complaint would hold its password
        return cls(found._replace(proxy=proxy))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def get(self, kind: Kind[Any], namespace: str, name: str) -> Json:
        return await self._json("GET", object_path(kind, namespace, name))

    async def list(self, kind: Kind[Any], namespace: str | None = None, labels: Selector | None = None) -> Listing:
        pager = rest.Pager(kind, labels, self._page_size)
        while pager.query is not None:
            try:
                pager.add(await self._json("GET", kind.path(namespace), pager.query))
            except Expired as error:
                pager.restart(error)
        if not pager.resource_version:  # taken for an empty list, it would tell the caller that all was deleted
            raise Unavailable(f"{self.url} did not respond with a list: check that it is the API's address")
        return Listing(pager.items, pager.resource_version)

    async def watch(
        self, kind: Kind[Any], namespace: str | None, since: str, labels: Selector | None = None
    ) -> AsyncGenerator[Event, None]:
        # Uneven lengths keep a process's watches from all reconnecting at once.
        seconds = max(round(self._watch_seconds * random.uniform(0.75, 1)), 1)
        query = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        query |= {"timeoutSeconds": str(seconds), **rest.selector_query(labels)}
        request, silence = rest.build_request("GET", kind.path(namespace), query), self._watch_seconds * 1.25
        async with self._open(request, silence) as response, aclosing(_lines(response.content)) as lines:
            async for line in lines:
                event = self._decoded(line)
                if event["type"] == "ERROR":
                    raise rest.error_of(event["object"])
                yield Event(event["type"], event["object"])

    async def create(self, kind: Kind[Any], raw: Json) -> Json:
        if not (namespace := raw.get("metadata", {}).get("namespace")):
            raise Invalid(f"the {kind.name} is invalid: give it a metadata.namespace")
        return await self._json("POST", kind.path(namespace), body=raw)

    async def replace(self, kind: Kind[Any], raw: Json, *, status: bool = False) -> Json:
        metadata = raw.get("metadata", {})
        path = object_path(kind, metadata.get("namespace", ""), metadata.get("name", ""), status)
        return await self._json("PUT", path, body=raw)

    async def patch(self, kind: Kind[Any], namespace: str, name: str, change: Json, *, status: bool = False) -> Json:
        return await self._json("PATCH", object_path(kind, namespace, name, status), body=change)

    async def delete(
        self, kind: Kind[Any], namespace: str, name: str, *, uid: str | None = None, grace_seconds: int | None = None
    ) -> None:
        options: Json = {"propagationPolicy": "Background"} | ({"preconditions": {"uid": uid}} if uid else {})
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        await self.request("DELETE", object_path(kind, namespace, name), body=options)

    async def apply(self, kind: Kind[Any], raw: Json) -> Json:
        """Server-side apply, which only a cluster has."""
        path = object_path(kind, raw["metadata"]["namespace"], raw["metadata"]["name"])
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return self._decoded(await self.request("PATCH", path, query, raw, "application/apply-patch+yaml"))

    async def request(
        self, method: str, path: str, query: Query | None = None, body: object = None, content_type: str = ""
    ) -> bytes:
        """Any call to the server, at a path that is already quoted. A failure raises its ApiError."""
        try:
            request = rest.build_request(method, path, query, body, content_type)
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"the object is not valid JSON: {error}") from None
        async with self._open(request) as response:
            return await response.read()

    @asynccontextmanager
    async def _open(self, request: rest.Request, silence: float | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        """The response, with its body unread. Given `silence` it may last, with gaps of up to that."""
        total = None if silence else self._timeout
        timeout = aiohttp.ClientTimeout(total=total, connect=self._timeout, sock_read=silence)
        try:
            async with await self._send(request, timeout) as response:
                yield response
        except TimeoutError as error:
            raise Unavailable(f"{self.url} did not respond in time") from error
        except aiohttp.ClientError as error:
            raise Unavailable(f"cannot reach {self.url}: {error}") from error

    async def _send(self, request: rest.Request, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientResponse:
        attempts = 0
        while True:
            attempts += 1
            if pause := self._throttle.reserve(asyncio.get_running_loop().time()):
                await asyncio.sleep(pause)
            headers = dict(request.headers)
            if authorization := await self._credential.header():
                headers["Authorization"] = authorization
            response = await self._connections().request(
                request.method,
                URL(self.url + request.target, encoded=True),
                data=request.body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                server_hostname=self._config.server_name,
                proxy=self._config.proxy,
            )
            if response.status < 300:
                return response
            async with response:
                error = rest.error_in(response.status, await response.read(), response.headers.get("Retry-After"))
            if response.status == 401 and attempts < rest.MAX_ATTEMPTS:
                if await self._credential.header(rejected=True) == authorization:
                    raise error
            elif (delay := rest.retry_delay(request.method, error, attempts)) is not None:
                await asyncio.sleep(delay)
            else:
                raise error

    def _connections(self) -> aiohttp.ClientSession:
        if not self._session:
            # No limit on connections: each watch holds one, and must not starve the writes.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._config.tls or True),
                headers={"Accept": f"{rest.JSON}, */*", "User-Agent": f"{FIELD_MANAGER}/{__version__}"},
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        if self._session.closed:
            raise Unavailable("the store is closed")
        return self._session

    async def _json(self, method: str, path: str, query: Query | None = None, body: object = None) -> Json:
        return self._decoded(await self.request(method, path, query, body))

    def _decoded(self, body: bytes | bytearray) -> Json:
        try:
            return msgspec.json.decode(body, type=Json)
        except (msgspec.DecodeError, UnicodeError):
            raise Unavailable(f"{self.url} did not respond in JSON: check that it is the API's address") from None


async def _lines(content: aiohttp.StreamReader) -> AsyncGenerator[bytearray, None]:
    """aiohttp's own readline stops far short of a large object."""
    pending = bytearray()
    async for chunk in content.iter_any():
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in filter(None, lines):
                yield line
        if len(pending) > MAX_EVENT_BYTES:
            raise Unavailable(f"a watch sent an event of more than {MAX_EVENT_BYTES} bytes")
