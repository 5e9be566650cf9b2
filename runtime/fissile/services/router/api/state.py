"""`/v1/state`: Fission's key-value API, with increments, transactions and long polls besides."""

import time
from dataclasses import dataclass
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from msgspec import Meta, Struct

from fissile.base.units import MIB, parse_seconds
from fissile.model.resources import state as config
from fissile.model.resources.function import Function
from fissile.model.resources.state import StateConfig
from fissile.model.schema.fields import Key
from fissile.protocol import state as protocol
from fissile.protocol.state import MAX_BATCH, MAX_KEY_BYTES, PATH, SCRIPTS_KEYSPACE
from fissile.services.router.api.messages import ApiError, ApiReply, ApiRequest, Route, bad_request, document
from fissile.services.router.invocations.service import Invocations
from fissile.services.router.invocations.sweeper import is_retained
from fissile.state.keys import Entry, ListKeys, Quota, ReadKeys, Write, WriteKeys

MAX_LISTED = 1000
_KEY = PATH + "/([^/]+)"
_Version = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _Swap(Struct, rename="camel"):
    expect_version: _Version = 0
    value: bytes = b""


class _Increment(Struct):
    by: _Integer = 1


class _Change(Struct, rename="camel", forbid_unknown_fields=True):
    key: str
    value: bytes | None = None
    add: _Integer | None = None
    delete: bool = False
    expect_version: _Version | None = None
    ttl: str = ""


class _Batch(Struct, forbid_unknown_fields=True):
    read: Annotated[list[str], Meta(max_length=MAX_BATCH)] = []
    write: Annotated[list[_Change], Meta(max_length=MAX_BATCH)] = []


class _Scope(NamedTuple):
    """A keyspace, under the smallest limits of the functions that name it."""

    keyspace: Key
    ttl: float
    value_bytes: int
    quota: Quota


@dataclass(eq=False)
class StateApi:
    invocations: Invocations

    def __post_init__(self) -> None:
        self._state = self.invocations.database.state
        self._naming = self.invocations.functions.index(lambda one: [(one.metadata.namespace, one.keyspace)])

    def routes(self) -> list[Route]:
        return [
            Route("GET", PATH, self._list),
            Route("POST", PATH, self._batch),
            Route("GET", _KEY, self._get),
            Route("PUT", _KEY, self._put),
            Route("DELETE", _KEY, self._delete),
            Route("POST", _KEY + "/cas", self._swap),
            Route("POST", _KEY + "/increment", self._increment),
        ]

    async def _get(self, request: ApiRequest, key: str) -> ApiReply:
        """With `wait`, it waits for the version to differ from `after`. A missing key's is 0."""
        keyspace, name, known = self._scope(request).keyspace, _name(key), request.number("after", 0)

        async def read() -> list[Entry]:
            return await self._state.run(ReadKeys(keyspace, [name], time.time()))

        def has_changed(found: list[Entry]) -> bool:
            return (found[0].version if found else 0) != known

        if not (found := await self.invocations.polls.until((keyspace, name), read, has_changed, request.wait)):
            raise ApiError(404, "not_found", "there is no such key")
        return ApiReply(200, found[0].value, b"Content-Type: application/octet-stream\r\n" + _version(found[0]))

    async def _put(self, request: ApiRequest, key: str) -> ApiReply:
        scope = self._scope(request)
        expires = _expiry(request.header(protocol.TTL_HEADER), scope)
        write = Write(name=_name(key), value=request.body, expect=_expected(request), expires=expires)
        return ApiReply(204, fields=_version(*await self._write(scope, [write])))

    async def _delete(self, request: ApiRequest, key: str) -> ApiReply:
        await self._write(self._scope(request), [Write(name=_name(key), expect=_expected(request) or None)])
        return ApiReply(204)

    async def _swap(self, request: ApiRequest, key: str) -> ApiReply:
        scope, swap = self._scope(request), request.json(_Swap)
        expires = _expiry(request.header(protocol.TTL_HEADER), scope)
        write = Write(name=_name(key), value=swap.value, expect=swap.expect_version, expires=expires)
        return ApiReply(204, fields=_version(*await self._write(scope, [write])))

    async def _increment(self, request: ApiRequest, key: str) -> ApiReply:
        scope, by = self._scope(request), request.json(_Increment).by if request.body else 1
        expires = _expiry(request.header(protocol.TTL_HEADER), scope)
        (entry,) = await self._write(scope, [Write(name=_name(key), add=by, expires=expires)])
        assert entry
        return document({"value": int(entry.value), "version": entry.version}, fields=_version(entry))

    async def _batch(self, request: ApiRequest) -> ApiReply:
        """Either reads keys as of one moment, or makes all of some writes or none."""
        scope, batch = self._scope(request), request.json(_Batch)
        names = [_checked(name) for name in (*batch.read, *(change.key for change in batch.write))]
        if bool(batch.read) == bool(batch.write) or len(set(names)) < len(names):
            raise bad_request("give either `read` or `write`, with each key once")
        if any((one.value is not None) + (one.add is not None) + one.delete != 1 for one in batch.write):
            raise bad_request("each write needs exactly one of `value`, `add` and `delete`")
        if batch.read:
            found = {one.name: one for one in await self._state.run(ReadKeys(scope.keyspace, names, time.time()))}
            entries = [found.get(name) for name in names]
        else:
            writes = [
                Write(
                    name=one.key,
                    value=one.value,
                    add=one.add,
                    expect=one.expect_version,
                    expires=_expiry(one.ttl, scope),
                )
                for one in batch.write
            ]
            entries = await self._write(scope, writes)
        shown = [
            {"key": name, "value": entry and entry.value, "version": entry.version if entry else 0}
            for name, entry in zip(names, entries, strict=True)
        ]
        return document({"entries": shown})

    async def _list(self, request: ApiRequest) -> ApiReply:
        limit = int(request.number("limit", 100, MAX_LISTED)) or 100
        prefix, after = (
            text and _checked(text) for text in (request.query.get(name, "") for name in ("prefix", "cursor"))
        )
        listing = ListKeys(
            keyspace=self._scope(request).keyspace, prefix=prefix, after=after, limit=limit, now=time.time()
        )
        names = await self._state.run(listing)
        return document({"keys": names, "cursor": names[-1] if len(names) == limit else ""})

    async def _write(self, scope: _Scope, writes: list[Write]) -> list[Entry | None]:
        if any(len(write.value or b"") > scope.value_bytes for write in writes):
            advice = f"a value may have {scope.value_bytes} bytes; raise the function's state.maxValueBytes"
            raise ApiError(413, "quota_value_bytes", advice)
        written = await self._state.run(WriteKeys(scope.keyspace, writes, scope.quota, time.time()))
        if written.refusal:
            status, message = {
                "version_conflict": (412, f"{written.name!r} does not have the version that was expected"),
                "not_an_integer": (409, f"{written.name!r} does not hold an integer, or the sum would pass 64 bits"),
                "quota_keys": (429, f"the keyspace has {scope.quota.keys} keys; raise the function's state.maxKeys"),
                "quota_bytes": (429, f"the namespace's state would pass {scope.quota.namespace_bytes // MIB} MiB"),
            }[written.refusal]
            raise ApiError(status, written.refusal, message)
        for write in writes:
            self.invocations.polls.notify((scope.keyspace, write.name))
        return written.entries

    def _scope(self, request: ApiRequest) -> _Scope:
        """A function has its own keyspace alone. One of the namespace's users names a function, or a keyspace."""
        namespace, own = request.caller.namespace, request.caller.function
        if not namespace:
            raise bad_request("name the `namespace`")
        named = request.name("function") or own
        function = self.invocations.functions.get(namespace, named) if named else None
        asked = request.name("scope-keyspace") or request.header(protocol.KEYSPACE_HEADER)
        keyspace = function.keyspace if function else "" if named else asked or SCRIPTS_KEYSPACE
        sharing = self._naming((namespace, keyspace))
        is_own = not own or any(one.metadata.name == own for one in sharing)
        is_claimed = sharing or keyspace == SCRIPTS_KEYSPACE
        is_as_asked = asked in ("", keyspace) and request.header(protocol.NAMESPACE_HEADER) in ("", namespace)
        if not (is_own and is_claimed and is_as_asked):
            why = "a function has only its own keyspace" if own else "no function of that name or keyspace exists"
            raise ApiError(403, "forbidden", why)
        return _scope_of((namespace, keyspace), sharing, self.invocations.database.settings.state_mib_per_namespace)


def _scope_of(keyspace: Key, functions: list[Function], namespace_mib: int) -> _Scope:
    configs = [one.spec.state or StateConfig() for one in functions] or [StateConfig()]
    ttls = [seconds for one in configs if (seconds := parse_seconds(one.default_ttl) or 0) > 0]
    quota = Quota(
        keys=min(one.max_keys or config.DEFAULT_KEYS for one in configs),
        namespace_bytes=namespace_mib * MIB,
        is_retained=any(map(is_retained, functions)),
    )
    value_bytes = min(one.max_value_bytes or config.DEFAULT_VALUE_BYTES for one in configs)
    return _Scope(keyspace, min(ttls, default=0), value_bytes, quota)


def _expiry(ttl: str, scope: _Scope) -> float | None:
    """A TTL of 0 means never, whatever the default."""
    seconds = parse_seconds(ttl) if ttl else scope.ttl
    if seconds is None or not 0 <= seconds <= config.MAX_TTL_SECONDS:
        raise bad_request("a TTL must be seconds or a duration such as 90s or 2h, of ten years at most")
    return time.time() + seconds if seconds else None


def _expected(request: ApiRequest) -> int | None:
    text = request.header("if-match").strip('"')
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise bad_request("If-Match must be a version, or 0 for a key that is not there")
    return int(text) if text else None


def _name(escaped: str) -> str:
    try:
        return _checked(unquote(escaped.encode("latin-1"), errors="strict"))
    except UnicodeError:
        raise bad_request("a key must be UTF-8 text") from None


def _checked(name: str) -> str:
    if not 0 < len(name.encode()) <= MAX_KEY_BYTES or "\0" in name:
        raise bad_request(f"a key must have 1 to {MAX_KEY_BYTES} bytes, and no null byte")
    return name


def _version(entry: Entry | None) -> bytes:
    return b"%b: %d\r\n" % (protocol.VERSION_HEADER.encode(), entry.version if entry else 0)
