"""Signed calls to a function by name, through the router's internal listener."""

import asyncio
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import aiohttp
from yarl import URL

from fissile.model import invoking
from fissile.model.settings.router import INTERNAL_PORT
from fissile.role.context import Context
from fissile.role.listening import authority
from fissile.wire import signing
from fissile.wire.keys import Keyring

MAX_ANSWER_BYTES = 16 * 1024 * 1024
MAX_HEADER_BYTES = 32 * 1024  # of those passed in, together; half of what a router takes
CONNECT_SECONDS = 10
CALL_SECONDS = 3600  # a backstop: the function's own timeout ends a call

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_OF_THE_CONNECTION = re.compile(
    r"host|connection|keep-alive|content-length|transfer-encoding|te|trailer|upgrade|expect|proxy-.*"
    r"|x-fissi(on|le)-auth-.*",
    re.IGNORECASE,
)


class NoAnswer(Exception):
    """The call may or may not have reached the function."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]  # looked up in any case
    body: bytes
    is_cut: bool = False  # the body was longer than MAX_ANSWER_BYTES

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def function_keys(master: Keyring, namespace: str, function: str) -> Keyring:
    """Good for that function alone."""
    return master.derive(invoking.KEY_PURPOSE, invoking.function_scope(namespace, function))


def router_url(context: Context) -> str:
    if context.embedded is None:
        return f"http://router-internal.{context.settings.namespace}:{INTERNAL_PORT}"
    return f"http://{authority(context.address, context.embedded.port)}"


def sendable(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Those that HTTP can carry and that do not steer the connection. Of two with one name, the later wins."""
    kept: dict[str, tuple[str, str]] = {}
    room = MAX_HEADER_BYTES
    for name, value in reversed(list(headers)):
        if _TOKEN.fullmatch(name) and not _UNSENDABLE.search(value) and not _OF_THE_CONNECTION.fullmatch(name):
            size = len(name) + len(value.encode()) + 4
            if size <= room and name.lower() not in kept:
                kept[name.lower()] = name, value
                room -= size
    return dict(reversed(kept.values()))


class Caller:
    """`async with Caller(router_url(context)) as caller`. It never retries, and sets no limit on calls at once."""

    def __init__(self, url: str) -> None:
        self.url = url

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=CALL_SECONDS),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self,
        keys: Keyring,
        namespace: str,
        function: str,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        *,
        method: str = "POST",
        subpath: str = "",
    ) -> Answer:
        """`keys` come from `function_keys`. `subpath` may hold a query. Raises NoAnswer."""
        tail = f"/{subpath.removeprefix('/')}" if subpath else ""
        url = URL(self.url + invoking.function_path(namespace, function) + tail)
        if not url.raw_path.startswith(invoking.function_path(namespace, function)):
            raise NoAnswer(f"the subpath {subpath!r} leads out of the function; take out its `..`")
        digest = await asyncio.to_thread(signing.body_hash, body) if len(body) > 2**20 else signing.body_hash(body)
        signed = sendable((headers or {}).items()) | signing.sign(keys, method, url.raw_path_qs, digest, time.time())
        try:
            async with self._session.request(
                method, url, data=body or None, headers=signed, allow_redirects=False
            ) as response:
                content = bytearray()
                while len(content) <= MAX_ANSWER_BYTES and (chunk := await response.content.readany()):
                    content += chunk
                is_cut = len(content) > MAX_ANSWER_BYTES
                return Answer(response.status, response.headers, bytes(content[:MAX_ANSWER_BYTES]), is_cut)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NoAnswer(f"no answer from the router at {self.url}: {str(error) or type(error).__name__}") from error
