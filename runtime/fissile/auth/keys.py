"""Keys derived from the install's master secret, so that a leaked key is good for one purpose only.

The master gives a key for each purpose, and that gives one for each scope: a namespace, or a function. A service on a
cluster holds the keys of its own purposes, and never the master.
"""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

Purpose = Literal["agent", "archives", "demand", "fn-api", "invoke", "state"]

_FISSION_SERVICES = {"archives": "storagesvc", "invoke": "router-internal"}  # its CLI and connectors derive these too


def mac(key: bytes, message: bytes) -> str:
    """HMAC-SHA256, in hex."""
    return hmac.digest(key, message, hashlib.sha256).hex()


def hkdf(secret: bytes, info: str) -> bytes:
    """HKDF-SHA256 (RFC 5869) with no salt and 32 bytes of output, which is a single block."""
    extracted = hmac.digest(bytes(32), secret, hashlib.sha256)
    return hmac.digest(extracted, info.encode() + b"\x01", hashlib.sha256)


class Keys(Protocol):
    """The master, or those of its keys that a service was given."""

    def of(self, purpose: Purpose) -> "PurposeKeys":
        """Raises UserError for one that it lacks, so a role asks as it starts."""


@dataclass(frozen=True)
class Keyring:
    """A key and, during a rotation, the one before it. Sign with `current`, and accept any of `accepted`."""

    current: bytes = field(repr=False)
    old: bytes | None = field(default=None, repr=False)

    @property
    def accepted(self) -> tuple[bytes, ...]:
        return (self.current, self.old) if self.old else (self.current,)

    def of(self, purpose: Purpose) -> "PurposeKeys":
        service = _FISSION_SERVICES.get(purpose)
        return PurposeKeys(purpose, self.for_fission_service(service) if service else self.derive(purpose, ""))

    def derive(self, purpose: str, scope: str) -> "Keyring":
        return self._derived(f"fissile-v1:{purpose}:{scope}")

    def for_fission_service(self, service: str) -> "Keyring":
        return self._derived(f"fission-internal-v1:{service}")

    def _derived(self, info: str) -> "Keyring":
        return Keyring(hkdf(self.current, info), hkdf(self.old, info) if self.old else None)


@dataclass(frozen=True)
class PurposeKeys:
    """The keys of one purpose. `kept` and `old_kept` are keys by scope, still in use, that came from the master."""

    purpose: Purpose
    install: Keyring  # good for every scope
    kept: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    old_kept: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def scoped(self, scope: str) -> Keyring:
        derived = self.install.derive(self.purpose, scope)
        return Keyring(self.kept.get(scope, derived.current), self.old_kept.get(scope, derived.old))

    def for_viewers(self, namespace: str) -> Keyring:
        """A sibling of the namespace's key, so neither gives the other. None was ever kept."""
        return self.install.derive(f"{self.purpose}-view", namespace)

    def accepted(self, scope: str) -> tuple[Keyring, ...]:
        """A caller that derives its own key knows of none that was kept."""
        return tuple({self.scoped(scope), self.install.derive(self.purpose, scope)})
