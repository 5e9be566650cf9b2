"""Short-lived signed tokens, with which routers and the executor authenticate to an agent.

A token is `EXPIRY.MAC[.MAC]`, with one MAC for each key that the sender holds. So it passes whichever side learns
of a rotation first. It names its recipient, so it is worthless to whoever receives it at a reused address.
"""

import hashlib
import hmac

from fissile.auth.keys import Keyring, mac

LIFETIME_SECONDS = 120
"""A router renews its token every RENEW_SECONDS. The rest of the lifetime allows for clocks that differ."""
RENEW_SECONDS = 30


def call_subject(revision: str) -> bytes:
    return b"call " + revision.encode()


def control_subject(path: bytes, body_sha256: bytes) -> bytes:
    return b"order %b %b" % (path, body_sha256)


def control_header(keys: Keyring, recipient: str, path: bytes, body: bytes, now: float) -> bytes:
    """The value of a control request's agent header."""
    digest = hashlib.sha256(body).hexdigest().encode()
    return b"order %b %b" % (digest, sign(keys, recipient, control_subject(path, digest), now))


def sign(keys: Keyring, recipient: str, subject: bytes, now: float) -> bytes:
    expiry = b"%d" % (now + LIFETIME_SECONDS)
    return b".".join([expiry, *(_mac(key, recipient, subject, expiry) for key in keys.accepted)])


def valid_until(keys: Keyring, recipient: str, subject: bytes, token: bytes) -> int:
    """When the token expires, or 0 if it is not valid."""
    expiry, *macs = token.split(b".", 2)
    if not expiry.isdigit() or len(expiry) > 12:
        return 0
    expected = [_mac(key, recipient, subject, expiry) for key in keys.accepted]
    return int(expiry) if any(hmac.compare_digest(given, one) for given in macs for one in expected) else 0


def _mac(key: bytes, recipient: str, subject: bytes, expiry: bytes) -> bytes:
    return mac(key, b"\n".join((recipient.encode(), expiry, subject)))[:32].encode()
