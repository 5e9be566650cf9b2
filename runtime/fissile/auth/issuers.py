"""Verifies JWTs against the keys that their issuer publishes. Import it late: PyJWT and cryptography cost memory.

Invariants:
- Only a published public key verifies a token. Nothing in a token says where keys come from.
- An issuer gets one fetch at a time, and PAUSE_SECONDS between two, however many tokens name unknown keys.
- Keys that could not be fetched again for STALE_SECONDS verify nothing.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import jwt

from fissile.auth.jwks import IssuerUnavailable

log = logging.getLogger(__name__)

MAX_TOKEN_BYTES = 16 * 1024
MAX_KEYS = 100
PAUSE_SECONDS = 1.0
REFRESH_SECONDS = 60.0  # for whoever keeps the keys fresh; otherwise a token that comes after twice this does it
STALE_SECONDS = 3600.0
SKEW_SECONDS = 60  # by which the issuer's clock may be ahead

_KEYS_TRIED = 4  # for a token that names none
_ID_LENGTH = 1024
_RSA_BITS = range(2048, 8193)
_PUBLIC_MEMBERS = ("kty", "crv", "n", "e", "x", "y")
_ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is for another audience",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.MissingRequiredClaimError: "it lacks one of the claims iss, aud and exp",
}
_MALFORMED = "it is not a JWT that a public key has signed"

Claims = dict[str, Any]


class InvalidToken(Exception):
    """Its text says why, quotes nothing of the token, and may be shown to the caller."""


class _Key(NamedTuple):
    id: object
    algorithms: tuple[str, ...]
    key: Any


class Issuer:
    """One issuer's keys. `fetch` gives the `keys` of its JWKS, or raises IssuerUnavailable."""

    def __init__(
        self, url: str, fetch: Callable[[], Awaitable[list[Any]]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.url = url
        self.error = ""  # why the last fetch failed
        self.version = 0  # rises when the keys change, which outdates what they verified
        self._fetch, self._clock = fetch, clock
        self._published = 0  # a hash of the JWKS
        self._keys: list[_Key] = []
        self._began = self._tried = self._fetched = -math.inf
        self._lock = asyncio.Lock()

    @property
    def has_keys(self) -> bool:
        return self._clock() - self._fetched < STALE_SECONDS

    async def verify(self, token: str, audiences: Sequence[str]) -> Claims:
        """Raises InvalidToken or IssuerUnavailable."""
        if (claims := self.verify_now(token, audiences)) is not None:
            return claims
        asked = self._clock()
        async with self._lock:
            claims = self.verify_now(token, audiences)
            # Only a fetch that began after the token came is sure to have its key. One that failed since will do too.
            if claims is None and self._began <= asked and not (self.error and self._tried > asked):
                await self._refresh()
                claims = self.verify_now(token, audiences)
        if claims is None:
            raise IssuerUnavailable(self.error) if self.error else InvalidToken("its issuer has no such key")
        return claims

    def verify_now(self, token: str, audiences: Sequence[str]) -> Claims | None:
        """None if that takes a fetch. Raises InvalidToken."""
        key_id, algorithm = _header_of(token)
        if not self.has_keys or self._clock() - self._tried > 2 * REFRESH_SECONDS:
            return None
        fitting = [one for one in self._keys if algorithm in one.algorithms and key_id in (None, one.id)]
        for one in fitting[:_KEYS_TRIED]:
            try:
                return self._decode(token, one, audiences)
            except jwt.InvalidSignatureError:
                continue
            except (jwt.PyJWTError, RecursionError, ValueError, TypeError, OverflowError) as error:
                raise InvalidToken(_CAUSES.get(type(error), _MALFORMED)) from None
        if fitting and key_id is not None:
            raise InvalidToken("its signature is wrong")
        return None

    async def refresh(self) -> None:
        async with self._lock:
            await self._refresh()

    async def _refresh(self) -> None:
        await asyncio.sleep(max(self._tried + PAUSE_SECONDS - self._clock(), 0))
        self._began = self._clock()
        try:
            self._take(await self._fetch())
        except IssuerUnavailable as error:
            if str(error) != self.error:
                log.warning("cannot fetch an issuer's keys", extra={"issuer": self.url, "error": str(error)})
            self.error = str(error)
        self._tried = self._clock()

    def _take(self, published: list[Any]) -> None:
        if (digest := hash(repr(published[:MAX_KEYS]))) != self._published:
            self._published, self.version = digest, self.version + 1
            self._keys = [key for one in published[:MAX_KEYS] if (key := _usable(one))]
        if not self._keys:
            raise IssuerUnavailable("its JWKS has no key for signatures of RSA (2048 bits or more), ECDSA or EdDSA")
        self.error, self._fetched = "", self._clock()

    def _decode(self, token: str, key: _Key, audiences: Sequence[str]) -> Claims:
        claims: Claims = jwt.decode(
            token,
            key.key,
            key.algorithms,
            {"require": ["iss", "aud", "exp"], "verify_jti": False, "verify_sub": False},
            audience=audiences,
            # Some issuers end their name with a slash, and people copy it either way.
            issuer=[self.url.rstrip("/"), self.url.rstrip("/") + "/"],
            leeway=SKEW_SECONDS,
        )
        if float(claims["exp"]) <= time.time():  # the leeway is for tokens that are new
            raise jwt.ExpiredSignatureError
        return claims


def _header_of(token: str) -> tuple[object, str]:
    if len(token) > MAX_TOKEN_BYTES:
        raise InvalidToken(f"it exceeds {MAX_TOKEN_BYTES} bytes")
    try:
        header = jwt.get_unverified_header(token)
    except (jwt.PyJWTError, RecursionError, ValueError):
        raise InvalidToken(_MALFORMED) from None
    if not any(header.get("alg") in names for names in _ALGORITHMS.values()):
        raise InvalidToken(_MALFORMED)
    return header.get("kid"), header["alg"]


def _usable(published: Any) -> _Key | None:
    """A JWKS may also hold keys for encryption, and kinds that are new."""
    try:
        family = _ALGORITHMS["RSA" if published["kty"] == "RSA" else published["crv"]]
        algorithms = tuple(name for name in family if published.get("alg") in (None, name))
        if published.get("use", "sig") != "sig" or not algorithms:
            return None
        key = jwt.PyJWK({name: published[name] for name in _PUBLIC_MEMBERS if name in published}, algorithms[0]).key
    except (jwt.PyJWTError, LookupError, TypeError, ValueError):
        return None
    if len(str(published.get("kid"))) > _ID_LENGTH or (published["kty"] == "RSA" and key.key_size not in _RSA_BITS):
        return None
    return _Key(published.get("kid"), algorithms, key)
