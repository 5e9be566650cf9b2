"""API keys: how one is made, hashed and recognized. No I/O.

A key has 256 random bits, so one round of SHA-256 is enough to store it, and the time of a look-up by that hash tells
an attacker nothing of use.
"""

import secrets
from collections.abc import Sequence
from hashlib import sha256

from fissile.model.resources.apikey import ApiKey

PREFIX = "fsk_"
"""It tells a key from a JWT, lets secret scanners find one, and lets routers keep every key from functions."""
MIN_LENGTH = len(PREFIX) + 32

_PREFIX, _SCHEME = PREFIX.encode(), "sha256:"


def new_key() -> str:
    return PREFIX + secrets.token_hex(32)


def hash_of(key: str) -> str:
    """As an ApiKey holds it."""
    return _SCHEME + sha256(key.encode()).hexdigest()


class ApiKeys:
    """The ApiKeys by their hashes. Subscribe `on_change` to their informer."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, list[ApiKey]] = {}

    def on_change(self, old: ApiKey | None, new: ApiKey | None) -> None:
        if old:
            rest = [one for one in self._by_digest.pop(_digest(old), ()) if one.key != old.key]
            if rest:
                self._by_digest[_digest(old)] = rest
        if new and not new.metadata.deletion_timestamp:
            self._by_digest.setdefault(_digest(new), []).append(new)

    def find(self, key: bytes) -> Sequence[ApiKey]:
        """Those that are this key: several if one spec folder was applied to several namespaces."""
        if len(key) < MIN_LENGTH or not key.startswith(_PREFIX):
            return ()
        return self._by_digest.get(sha256(key).digest(), ())


def _digest(key: ApiKey) -> bytes:
    return bytes.fromhex(key.spec.hash.removeprefix(_SCHEME))
