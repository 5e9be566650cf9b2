"""Verifies the signed tokens of calls and control requests, for an agent or a runner."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fissile.auth import encryption
from fissile.auth.keys import Keyring
from fissile.auth.tokens import call_subject, control_subject, valid_until

CACHED_PER_WORKER, CACHED_PER_RUNNER = 1024, 16_384


class SignedCall(NamedTuple):
    address: str  # of the worker, on a port that several share
    revision: str
    expiry: int


class RequestAuthenticator:
    """Verifies agent headers. A router sends one token for many calls, so a warm call costs a look-up and no hashing.

    `name` is the recipient that tokens must name. `address_of` is for a port that several workers share: the header
    and the token of a call then name its worker.
    """

    def __init__(
        self, name: str, keys: Callable[[], Keyring | None], address_of: Callable[[str], str] | None = None
    ) -> None:
        self._name, self._keys, self._address_of = name, keys, address_of
        self._cache: dict[bytes, SignedCall] = {}

    def verify_call(self, header: bytes) -> SignedCall | None:
        """From `call [WORKER] REVISION TOKEN`."""
        call = self._cache.get(header) or self._verify_new_call(header)
        return call if time.time() < call.expiry else None

    def verify_control(self, path: bytes, header: bytes) -> bytes | None:
        """The signed digest in `order BODY_SHA256 TOKEN`. It needs no body, so a stranger's is never read."""
        digest, _, token = header.removeprefix(b"order ").partition(b" ")
        return digest if time.time() < self._valid_until(self._name, control_subject(path, digest), token) else None

    def decrypt(self, path: bytes, body: bytes) -> tuple[bytes, encryption.ReplyKey]:
        """Raises DecryptionError."""
        if (keys := self._keys()) is None:
            raise encryption.DecryptionError
        return encryption.decrypt(keys, self._name, path, body)

    def _verify_new_call(self, header: bytes) -> SignedCall:
        words = header.removeprefix(b"call ").decode(errors="replace")
        if self._address_of:
            worker, revision, token = (*words.split(" ", 2), "", "")[:3]
            address = self._address_of(worker)
        else:
            worker, address = self._name, ""
            revision, _, token = words.rpartition(" ")
        call = SignedCall(address, revision, self._valid_until(worker, call_subject(revision), token.encode()))
        if len(self._cache) >= (CACHED_PER_RUNNER if self._address_of else CACHED_PER_WORKER):
            self._cache.clear()
        if call.expiry:
            self._cache[header] = call
        return call

    def _valid_until(self, recipient: str, subject: bytes, token: bytes) -> int:
        keys = self._keys()
        return valid_until(keys, recipient, subject, token) if keys else 0


def mounted_keys(folder: Path) -> Callable[[], Keyring | None]:
    """Reads them each time, so that a new key works, and a withdrawn one stops working, as soon as it is mounted."""

    def read(name: str) -> bytes | None:
        try:
            return (folder / name).read_bytes()
        except OSError:
            return None

    return lambda: Keyring(key, read("oldKey")) if (key := read("key")) else None
