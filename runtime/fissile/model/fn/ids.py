"""Fn's ids: 128 bits, the time first, as 26 characters of Crockford's base32.

An object's id ends in a hash of its namespace. `/invoke/{id}` names no namespace, so without that a tenant could
draw another's calls by copying a label.
"""

import base64
import hashlib
import os
import time

from fissile.model.schema.fields import Metadata

LABEL = "fissile.dev/fn-id"

_CROCKFORD = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"0123456789ABCDEFGHJKMNPQRSTVWXYZ")
_LENGTH = 26
_MARK_LENGTH = 6


def call_id(bits: bytes = b"") -> bytes:
    """A new one, or those 128 bits in this form."""
    # Four empty bytes make whole groups of five, and their first 30 bits are then cut off.
    raw = bytes(4) + (bits or (time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10))
    return base64.b32encode(raw)[-_LENGTH:].translate(_CROCKFORD)


def new_id(namespace: str) -> str:
    return call_id().decode()[:-_MARK_LENGTH] + _mark(namespace)


def is_id_in(namespace: str, text: str) -> bool:
    return len(text) == _LENGTH and text.isascii() and text.isalnum() and text.endswith(_mark(namespace))


def id_of(metadata: Metadata) -> str | None:
    text = metadata.labels.get(LABEL, "")
    return text if text and is_id_in(metadata.namespace, text) else None


def _mark(namespace: str) -> str:
    return base64.b32encode(hashlib.sha256(namespace.encode()).digest())[:_MARK_LENGTH].translate(_CROCKFORD).decode()
