"""The issuers that routes name: their keys are kept fresh, and a token that they have verified is remembered."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import NamedTuple, NoReturn

from fissile.auth.issuers import REFRESH_SECONDS, InvalidToken, Issuer
from fissile.auth.jwks import FetchPolicy, fetch_keys
from fissile.base.retries import backoff
from fissile.base.tasks import Background
from fissile.model.resources.guards import RouteAuth
from fissile.model.schema.fields import Key
from fissile.services.router.auth.callers import Caller, token_caller

CACHED_BYTES = 8 * 1024 * 1024
_ENTRY_BYTES = 512  # what an entry takes besides its headers


class _Verified(NamedTuple):
    caller: Caller
    until: float
    issuer: Issuer
    version: int


@dataclass(eq=False)
class FollowedIssuer:
    issuer: Issuer
    routes: set[Key] = field(default_factory=set)
    task: asyncio.Task[object] = field(init=False)


class Tokens:
    """`on_change` is called with each route whose issuer has come to have keys, or has a new error."""

    def __init__(self, policy: FetchPolicy, background: Background, on_change: Callable[[Key], None]) -> None:
        self.followed: dict[tuple[str, str], FollowedIssuer] = {}
        self._policy, self._background, self._on_change = policy, background, on_change
        self._cache: dict[tuple[bytes, Sequence[str]], _Verified] = {}
        self._cached_bytes = 0

    def hold(self, route: Key, auth: RouteAuth) -> Issuer:
        if (followed := self.followed.get(source := (auth.issuer, auth.jwks_url))) is None:
            followed = FollowedIssuer(Issuer(auth.issuer, partial(fetch_keys, *source, self._policy)))
            followed.task = self._background.spawn("follow an issuer's keys", self._follow(followed))
            self.followed[source] = followed
        followed.routes.add(route)
        return followed.issuer

    def release(self, route: Key, but: Issuer | None) -> None:
        for source, followed in list(self.followed.items()):
            if followed.issuer is not but:
                followed.routes.discard(route)
                if not followed.routes:
                    self.followed.pop(source).task.cancel()

    def caller_of(self, token: bytes, issuer: Issuer, audiences: tuple[str, ...]) -> Caller | str | None:
        """The caller, or why the token is not valid. None if that takes a fetch."""
        key, now = (sha256(token).digest(), audiences), time.time()
        known = self._cache.get(key)
        if known and now < known.until and known.issuer is issuer and known.version == issuer.version:
            return known.caller
        try:
            if (claims := issuer.verify_now(token.decode("latin-1"), audiences)) is None:
                return None
        except InvalidToken as error:
            return str(error)
        caller = token_caller(claims)
        if self._cached_bytes >= CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        self._cache[key] = _Verified(caller, min(float(claims["exp"]), now + REFRESH_SECONDS), issuer, issuer.version)
        self._cached_bytes += len(caller.name) + len(caller.fields) + _ENTRY_BYTES
        return caller

    async def _follow(self, followed: FollowedIssuer) -> NoReturn:
        issuer, failures, reported = followed.issuer, 0, None
        while True:
            await issuer.refresh()
            if reported != (reported := (issuer.has_keys, issuer.error)):
                for route in list(followed.routes):
                    self._on_change(route)
            failures = failures + 1 if issuer.error else 0
            await asyncio.sleep(backoff(failures, longest=REFRESH_SECONDS / 4) if failures else REFRESH_SECONDS)
