"""Fission's HMAC scheme for internal requests. Keys come from `Keyring.for_fission_service`."""

import hashlib
import hmac

from fissile.auth.keys import Keyring

TIMESTAMP_HEADER = "X-Fission-Auth-Timestamp"
SIGNATURE_HEADER = "X-Fission-Auth-Signature"
MAX_SKEW_SECONDS = 60


def body_hash(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def signature(key: bytes, method: str, target: str, body_sha256: str, timestamp: int) -> str:
    """`target` is the escaped path with its query, as it is sent."""
    text = f"{method}\n{target}\n{body_sha256}\n{timestamp - timestamp % 60}"
    return hmac.digest(key, text.encode(errors="surrogateescape"), hashlib.sha256).hex()


def sign(keys: Keyring, method: str, target: str, body_sha256: str, now: float) -> dict[str, str]:
    """The two headers to send."""
    timestamp = int(now)
    return {
        TIMESTAMP_HEADER: str(timestamp),
        SIGNATURE_HEADER: signature(keys.current, method, target, body_sha256, timestamp),
    }


def is_fresh(timestamp: str | None, now: float) -> bool:
    """Needs no body, so a server can refuse before it reads one."""
    if not timestamp or len(timestamp) > 12 or not (timestamp.isascii() and timestamp.isdigit()):
        return False
    return abs(int(now) - int(timestamp)) <= MAX_SKEW_SECONDS


def verify(
    keys: Keyring, method: str, target: str, body_sha256: str, timestamp: str | None, claimed: str | None, now: float
) -> bool:
    """`timestamp` and `claimed` are the two headers' values, or None where one is missing."""
    if timestamp is None or claimed is None or not claimed.isascii() or not is_fresh(timestamp, now):
        return False
    expected = (signature(key, method, target, body_sha256, int(timestamp)) for key in keys.accepted)
    return any(hmac.compare_digest(claimed, one) for one in expected)
