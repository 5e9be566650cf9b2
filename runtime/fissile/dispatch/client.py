"""Signed calls to a function by name, through the router's internal listener."""

import asyncio
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

from yarl import URL

from fissile.auth import signatures
from fissile.auth.keys import Keyring, Keys
from fissile.dispatch.connection import Answer, AnswerCut, Connection
from fissile.http.channel import WriteBatch
from fissile.http.heads import BadMessage
from fissile.http.server.listener import probe_when_silent
from fissile.http.web import authority
from fissile.model.routes import invoking
from fissile.services.context import Context
from fissile.settings.router import INTERNAL_PORT

MAX_HEADER_BYTES = 32 * 1024  # of those passed in, together; half of what a router takes
CONNECT_SECONDS = 10
_HASHED_IN_A_THREAD = 1024 * 1024

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_OF_THE_CONNECTION = re.compile(
    r"host|connection|keep-alive|content-length|transfer-encoding|te|trailer|upgrade|expect|proxy-.*"
    r"|x-fissi(on|le)-auth-.*",
    re.IGNORECASE,
)


class NoAnswer(Exception):
    """The call may or may not have reached the function."""


class NotSent(NoAnswer):
    """It did not: there was no connection."""


class Incomplete(NoAnswer):
    """It did: a part of the answer came."""


class PreparedRequest(NamedTuple):
    """All of a call but its body, made once for many."""

    keys: Keyring
    method: str
    target: str
    fields: bytes


def function_keys(keys: Keys, namespace: str, function: str) -> Keyring:
    """Good for that function alone."""
    return keys.of("invoke").scoped(invoking.function_scope(namespace, function))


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


def envelope(
    keys: Keyring,
    namespace: str,
    function: str,
    headers: Iterable[tuple[str, str]] = (),
    method: str = "POST",
    subpath: str = "",
) -> PreparedRequest:
    """`keys` come from `function_keys`. `subpath` may hold a query. Raises NotSent."""
    if not _TOKEN.fullmatch(method):
        raise NotSent(f"{method!r} is not an HTTP method")
    fields = "".join(f"{name}: {value}\r\n" for name, value in sendable(headers).items())
    return PreparedRequest(keys, method, _target(namespace, function, subpath), fields.encode())


@lru_cache(1024)
def _target(namespace: str, function: str, subpath: str) -> str:
    root = invoking.function_path(namespace, function)
    url = URL(f"http://router{root}" + (f"/{subpath.removeprefix('/')}" if subpath else ""))
    if not f"{url.raw_path}/".startswith(f"{root}/"):
        raise NotSent(f"the subpath {subpath!r} leads out of the function; take out its `..`")
    return url.raw_path_qs


class RouterClient:
    """Calls functions through the router's internal listener. It never retries, and sets no limit on calls at once."""

    def __init__(self, url: str) -> None:
        self.url, parts = url, URL(url)
        self._address = parts.raw_host or "", parts.port or 80
        self._authority = parts.raw_authority
        self._idle: dict[Connection, None] = {}

    async def __aenter__(self) -> Self:
        self._batch = WriteBatch(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in list(self._idle):
            connection.transport.abort()

    async def call(self, to: PreparedRequest, body: bytes = b"") -> Answer:
        """Raises NoAnswer."""
        is_large = len(body) > _HASHED_IN_A_THREAD
        digest = await asyncio.to_thread(signatures.body_hash, body) if is_large else signatures.body_hash(body)
        connection = self._idle_connection() or await self._connect()
        now = int(time.time())
        signature = signatures.signature(to.keys.current, to.method, to.target, digest, now)
        head = (
            f"{to.method} {to.target} HTTP/1.1\r\nHost: {self._authority}\r\nContent-Length: {len(body)}\r\n"
            f"{signatures.TIMESTAMP_HEADER}: {now}\r\n"
            f"{signatures.SIGNATURE_HEADER}: {signature}\r\n"
        )
        try:
            answer = await connection.ask(b"".join((head.encode(), to.fields, b"\r\n", body)))
        except AnswerCut as error:
            raise Incomplete(self._explained(error)) from error
        except (OSError, BadMessage) as error:
            raise NoAnswer(self._explained(error)) from error
        except asyncio.CancelledError:
            connection.transport.abort()
            raise
        if not connection.transport.is_closing():
            self._idle[connection] = None
        return answer

    def _idle_connection(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()  # the newest, so that spare ones age and close
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self) -> Connection:
        connection = Connection(self._batch, lambda closed: self._idle.pop(closed, None))
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(lambda: connection, *self._address)
            if connection.transport.is_closing():
                raise ConnectionError("it closed the connection at once")
        except OSError as error:
            raise NotSent(self._explained(error)) from error
        probe_when_silent(connection.transport.get_extra_info("socket"))
        return connection

    def _explained(self, error: Exception) -> str:
        return f"no answer from the router at {self.url}: {str(error) or type(error).__name__}"
