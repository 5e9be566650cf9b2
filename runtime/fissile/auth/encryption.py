"""Encrypts an order and its reply, with libsodium's XChaCha20-Poly1305.

Each order has a random key of its own, which goes with it, wrapped by each key that the sender holds. So it opens
whichever side learns of a rotation first, and a reply fits no other order.

    count of wrapped keys (1 byte) | wrapped keys | content

A sealed order's path starts with PREFIX. Its proof covers the path, so it cannot be made to pass for a plain one.
"""

import os
from contextlib import suppress

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from fissile.auth.keys import Keyring

PREFIX = b"/sealed"
CONTENT_TYPE = b"Content-Type: application/octet-stream\r\n"

_OVERHEAD = Aead.NONCE_SIZE + Aead.MACBYTES
_WRAPPED_BYTES = Aead.KEY_SIZE + _OVERHEAD


class DecryptionError(ValueError):
    def __init__(self) -> None:
        super().__init__("the message was changed, or sealed with another key")


class ReplyKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def seal(self, reply: bytes) -> bytes:
        return _encrypt(self._key, reply, b"reply")

    def unseal(self, sealed: bytes) -> bytes:
        return _decrypt(self._key, sealed, b"reply")


def seal(keys: Keyring, addressee: str, path: bytes, order: bytes) -> tuple[bytes, ReplyKey]:
    own, subject = os.urandom(Aead.KEY_SIZE), _subject(addressee, path)
    wrapped = [_encrypt(key, own, subject) for key in _wrapping(keys)]
    return b"".join([bytes([len(wrapped)]), *wrapped, _encrypt(own, order, b"order")]), ReplyKey(own)


def unseal(keys: Keyring, addressee: str, path: bytes, sealed: bytes) -> tuple[bytes, ReplyKey]:
    """Raises DecryptionError."""
    end = 1 + _WRAPPED_BYTES * sum(sealed[:1])
    for key in _wrapping(keys):
        for start in range(1, end, _WRAPPED_BYTES):
            with suppress(DecryptionError):
                own = _decrypt(key, sealed[start : start + _WRAPPED_BYTES], _subject(addressee, path))
                return _decrypt(own, sealed[end:], b"order"), ReplyKey(own)
    raise DecryptionError


def _wrapping(keys: Keyring) -> tuple[bytes, ...]:
    """Not the keys themselves, which make proofs."""
    return keys.derive("seal", "").accepted


def _subject(addressee: str, path: bytes) -> bytes:
    return b"%b\n%b" % (addressee.encode(), path)


def _encrypt(key: bytes, content: bytes, associated: bytes) -> bytes:
    return Aead(key).encrypt(content, associated)


def _decrypt(key: bytes, sealed: bytes, associated: bytes) -> bytes:
    if len(sealed) < _OVERHEAD:
        raise DecryptionError
    try:
        return Aead(key).decrypt(sealed, associated)
    except CryptoError:
        raise DecryptionError from None
