"""Encryption of a control request and its reply, with libsodium's XChaCha20-Poly1305.

Each request has a random key of its own, which goes with it, wrapped by each key that the sender holds. So it
decrypts whichever side learns of a rotation first, and a reply fits no other request.

    count of wrapped keys (1 byte) | wrapped keys | content

An encrypted request's path starts with PREFIX. Its signed token covers the path, so it cannot pass for a plain one.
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
        super().__init__("the message was changed, or encrypted with another key")


class ReplyKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def encrypt(self, reply: bytes) -> bytes:
        return Aead(self._key).encrypt(reply, b"reply")

    def decrypt(self, ciphertext: bytes) -> bytes:
        return _decrypt(self._key, ciphertext, b"reply")


def encrypt(keys: Keyring, recipient: str, path: bytes, content: bytes) -> tuple[bytes, ReplyKey]:
    own, subject = os.urandom(Aead.KEY_SIZE), _subject(recipient, path)
    wrapped = [Aead(key).encrypt(own, subject) for key in _wrapping(keys)]
    return b"".join([bytes([len(wrapped)]), *wrapped, Aead(own).encrypt(content, b"order")]), ReplyKey(own)


def decrypt(keys: Keyring, recipient: str, path: bytes, ciphertext: bytes) -> tuple[bytes, ReplyKey]:
    """Raises DecryptionError."""
    end = 1 + _WRAPPED_BYTES * sum(ciphertext[:1])
    for key in _wrapping(keys):
        for start in range(1, end, _WRAPPED_BYTES):
            with suppress(DecryptionError):
                own = _decrypt(key, ciphertext[start : start + _WRAPPED_BYTES], _subject(recipient, path))
                return _decrypt(own, ciphertext[end:], b"order"), ReplyKey(own)
    raise DecryptionError


def _wrapping(keys: Keyring) -> tuple[bytes, ...]:
    """Not the keys themselves, which sign tokens."""
    return keys.derive("seal", "").accepted


def _subject(recipient: str, path: bytes) -> bytes:
    return b"%b\n%b" % (recipient.encode(), path)


def _decrypt(key: bytes, ciphertext: bytes, associated: bytes) -> bytes:
    if len(ciphertext) < _OVERHEAD:
        raise DecryptionError
    try:
        return Aead(key).decrypt(ciphertext, associated)
    except CryptoError:
        raise DecryptionError from None
