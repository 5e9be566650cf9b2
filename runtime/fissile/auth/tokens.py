"""How routers and the executor prove themselves to an agent. The keys are `Keyring.for_agents(namespace)`.

A proof is `EXPIRY.MAC[.MAC]`, with one MAC for each key that the sender holds. So it passes whichever side learns
of a rotation first. It names the worker, so it is worthless to whoever receives it at a reused address.
"""

import hashlib
import hmac

from fissile.auth.keys import Keyring

LIFETIME_SECONDS = 120
"""A router renews its proof every RENEW_SECONDS. The rest of the lifetime allows for clocks that differ."""
RENEW_SECONDS = 30


def call_subject(revision: str) -> bytes:
    return b"call " + revision.encode()


def order_subject(path: bytes, body_sha256: bytes) -> bytes:
    return b"order %b %b" % (path, body_sha256)


def prove(keys: Keyring, worker: str, subject: bytes, now: float) -> bytes:
    expiry = b"%d" % (now + LIFETIME_SECONDS)
    return b".".join([expiry, *(_mac(key, worker, subject, expiry) for key in keys.accepted)])


def valid_until(keys: Keyring, worker: str, subject: bytes, proof: bytes) -> int:
    """When the proof expires, or 0 if it is false."""
    expiry, *macs = proof.split(b".", 2)
    if not expiry.isdigit() or len(expiry) > 12:
        return 0
    expected = [_mac(key, worker, subject, expiry) for key in keys.accepted]
    return int(expiry) if any(hmac.compare_digest(mac, one) for mac in macs for one in expected) else 0


def _mac(key: bytes, worker: str, subject: bytes, expiry: bytes) -> bytes:
    return hmac.digest(key, b"\n".join((worker.encode(), expiry, subject)), hashlib.sha256)[:16].hex().encode()
