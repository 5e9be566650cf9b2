"""Keys derived from the install's master secret, so that a leaked key is good for one purpose only."""

import hashlib
import hmac
from dataclasses import dataclass, field


def hkdf(secret: bytes, info: str) -> bytes:
    """HKDF-SHA256 (RFC 5869) with no salt and 32 bytes of output, which is a single block."""
    extracted = hmac.digest(bytes(32), secret, hashlib.sha256)
    return hmac.digest(extracted, info.encode() + b"\x01", hashlib.sha256)


@dataclass(frozen=True)
class Keyring:
    """Sign with `current`; accept any of `accepted`, which holds the old key too during a rotation."""

    current: bytes = field(repr=False)
    old: bytes | None = field(default=None, repr=False)

    @property
    def accepted(self) -> tuple[bytes, ...]:
        return (self.current, self.old) if self.old else (self.current,)

    def derive(self, purpose: str, scope: str) -> "Keyring":
        return self._derived(f"fissile-v1:{purpose}:{scope}")

    def for_agents(self, namespace: str) -> "Keyring":
        return self.derive("agent", namespace)

    def for_fission_service(self, service: str) -> "Keyring":
        return self._derived(f"fission-internal-v1:{service}")

    def _derived(self, info: str) -> "Keyring":
        return Keyring(hkdf(self.current, info), hkdf(self.old, info) if self.old else None)
