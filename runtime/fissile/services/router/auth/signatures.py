"""Verifies the HMAC signatures of calls by function name. No I/O; the time is passed in."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

from fissile.auth import signatures
from fissile.auth.keys import Keyring, Keys
from fissile.http.heads import RequestHead
from fissile.model import invoking
from fissile.model.schema.fields import Key

MAX_NONCE_BYTES = 64
REMEMBERED_NONCES = 100_000
# A timestamp is signed to the minute, so a signature lasts for that minute and the skew on both sides.
SIGNATURE_SECONDS = 60 + 2 * signatures.MAX_SKEW_SECONDS

_TIMESTAMP, _SIGNATURE, _NONCE = (
    name.lower().encode() for name in (signatures.TIMESTAMP_HEADER, signatures.SIGNATURE_HEADER, invoking.NONCE_HEADER)
)


class Signature(NamedTuple):
    method: str
    target: str  # as it was signed
    timestamp: str
    signature: str
    has_nonce: bool
    arrived: float  # a long upload does not make its timestamp stale


def signature_of(request: RequestHead, now: float) -> Signature | None:
    """None for a request that can be refused without reading its body."""
    timestamp, signature, nonce = (_text(request.get(name)) for name in (_TIMESTAMP, _SIGNATURE, _NONCE))
    if not signature or not signatures.is_fresh(timestamp, now) or len(nonce) > MAX_NONCE_BYTES:
        return None
    if b"#" in request.target:  # the nonce of a recorded call could be moved into its target
        return None
    target = invoking.signed_target(_text(request.target), nonce)
    return Signature(request.method.decode(), target, timestamp, signature, bool(nonce), now)


class SignatureVerifier:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys.of("invoke")
        self._keys_for = lru_cache(4096)(self._derive)
        self._used: set[str] = set()
        self._used_until: deque[tuple[float, str]] = deque()

    def accepts(self, signed: Signature, body_sha256: str, function: Key) -> bool:
        is_genuine = any(
            signatures.verify(
                keys, signed.method, signed.target, body_sha256, signed.timestamp, signed.signature, signed.arrived
            )
            for keys in self._keys_for(function)
        )
        return is_genuine and (not signed.has_nonce or self.is_first_use(signed.signature, signed.arrived))

    def _derive(self, function: Key) -> tuple[Keyring, ...]:
        keys = self._keys
        return *keys.accepted(invoking.function_scope(*function)), keys.install, *keys.accepted(function[0])

    def is_first_use(self, signature: str, now: float) -> bool:
        if signature in self._used:
            return False
        until = self._used_until
        while until and (until[0][0] < now or len(until) >= REMEMBERED_NONCES):
            self._used.remove(until.popleft()[1])
        self._used.add(signature)
        until.append((now + SIGNATURE_SECONDS, signature))
        return True


class ViewerVerifier(SignatureVerifier):
    """Takes only a namespace's read-only key. Its nonces are its own, so a viewer cannot push the others' out."""

    def _derive(self, function: Key) -> tuple[Keyring, ...]:
        return (self._keys.for_viewers(function[0]),) if function[0] else ()


def _text(value: bytes | None) -> str:
    return value.decode(errors="surrogateescape") if value else ""
