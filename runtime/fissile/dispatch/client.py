"""Signed calls to a function by name, through the router's internal listener."""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, Self

from yarl import URL

from fissile.auth import signatures
from fissile.auth.keys import Keyring, Keys
from fissile.dispatch.local import LocalClient
from fissile.http.client import KeepAliveClient, NoReply, NotSent, Reply
from fissile.model import invoking
from fissile.model.schema.fields import Key

MAX_HEADER_BYTES = 32 * 1024  # of those passed in, together; half of what a router takes
CONNECT_SECONDS = 10
_HASHED_IN_A_THREAD = 1024 * 1024

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_RESERVED = re.compile(
    r"host|connection|keep-alive|content-length|transfer-encoding|te|trailer|upgrade|expect|proxy-.*"
    r"|x-fissi(on|le)-auth-.*|x-fission-invo(ke-mode|cation-.*)|x-fissile-(trigger|run|callers|cancellable)",
    re.IGNORECASE,
)


class PreparedRequest(NamedTuple):
    """A request without its body and signature, so that it can be sent many times."""

    keys: Keyring
    method: str
    target: str
    fields: bytes
    function: Key

    def with_field(self, line: bytes) -> "PreparedRequest":
        return PreparedRequest(self.keys, self.method, self.target, self.fields + line, self.function)


def function_keys(keys: Keys, namespace: str, function: str) -> Keyring:
    """Keys that can call that function and no other."""
    return keys.of("invoke").scoped(invoking.function_scope(namespace, function))


def trigger_fields(source: str, *, is_async: bool, run: str = "") -> bytes:
    """Tells the router whose call it is, as in `timer/NAME`. A `run` is stored once, however often it is sent."""
    fields = {
        invoking.TRIGGER_HEADER: source,
        invoking.RUN_HEADER: run,
        invoking.MODE_HEADER: "async" * is_async,
        invoking.DEDUP_HEADER: f"{source}/{run}" if is_async and run else "",
    }
    return "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value).encode()


def sendable_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Drops invalid, hop-by-hop and signature headers, and what is too large. Of two with one name, the later wins."""
    kept: dict[str, tuple[str, str]] = {}
    room = MAX_HEADER_BYTES
    for name, value in reversed(list(headers)):
        if _TOKEN.fullmatch(name) and not _UNSENDABLE.search(value) and not _RESERVED.fullmatch(name):
            size = len(name) + len(value.encode()) + 4
            if size <= room and name.lower() not in kept:
                kept[name.lower()] = name, value
                room -= size
    return dict(reversed(kept.values()))


def prepare_request(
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
    fields = "".join(f"{name}: {value}\r\n" for name, value in sendable_headers(headers).items())
    return PreparedRequest(keys, method, _target(namespace, function, subpath), fields.encode(), (namespace, function))


@lru_cache(1024)
def _target(namespace: str, function: str, subpath: str) -> str:
    root = invoking.function_path(namespace, function)
    url = URL(f"http://router{root}" + (f"/{subpath.removeprefix('/')}" if subpath else ""))
    if not f"{url.raw_path}/".startswith(f"{root}/"):
        raise NotSent(f"the subpath {subpath!r} leads out of the function; take out its `..`")
    return url.raw_path_qs


class RouterClient:
    """Calls functions through the router's internal listener. It never retries, and sets no limit on calls at once."""

    def __init__(self, url: str, local: Callable[[], LocalClient | None] = lambda: None) -> None:
        """`local` gives the way into the router at that URL, once that is running in this process."""
        self.url, parts = url, URL(url)
        self._host = parts.raw_authority
        self._http = KeepAliveClient((parts.raw_host or "", parts.port or 80), CONNECT_SECONDS)
        self._local = local

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._http.close()

    async def call(self, request: PreparedRequest, body: bytes = b"") -> Reply:
        """Raises NoReply."""
        head = f"{request.method} {request.target} HTTP/1.1\r\nHost: {self._host}\r\n".encode() + request.fields
        try:
            if (local := self._local()) and (reply := await local.send(request.function, head + b"\r\n", body)):
                return reply
            return await self._http.send(b"".join((head, await _signed_fields(request, body), b"\r\n", body)))
        except NoReply as error:
            raise type(error)(f"no response from the router at {self.url}: {error}") from error


async def _signed_fields(request: PreparedRequest, body: bytes) -> bytes:
    is_large = len(body) > _HASHED_IN_A_THREAD
    digest = await asyncio.to_thread(signatures.body_hash, body) if is_large else signatures.body_hash(body)
    now = int(time.time())
    signature = signatures.signature(request.keys.current, request.method, request.target, digest, now)
    return (
        f"Content-Length: {len(body)}\r\n{signatures.TIMESTAMP_HEADER}: {now}\r\n"
        f"{signatures.SIGNATURE_HEADER}: {signature}\r\n"
    ).encode()
