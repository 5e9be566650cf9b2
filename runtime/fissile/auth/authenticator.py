"""Checks the proofs that come with calls and orders, and unseals orders."""

import time
from pathlib import Path

from fissile.auth import encryption
from fissile.auth.keys import Keyring
from fissile.auth.tokens import call_subject, order_subject, valid_until

MAX_REMEMBERED = 1024


class RequestAuthenticator:
    """A router sends the same proof for many calls, so a warm call costs one look-up and no hashing."""

    def __init__(self, worker: str, key_dir: Path) -> None:
        self._worker = worker
        self._key_dir = key_dir
        self._known: dict[bytes, tuple[str, int]] = {}

    def revision_called(self, note: bytes) -> str | None:
        """From `call REVISION PROOF`; None unless the proof holds."""
        known = self._known.get(note)
        if known is None:
            name, _, proof = note.removeprefix(b"call ").rpartition(b" ")
            revision = name.decode(errors="replace")
            known = revision, self._valid_until(call_subject(revision), proof)
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            if known[1]:
                self._known[note] = known
        return known[0] if time.time() < known[1] else None

    def digest_ordered(self, path: bytes, note: bytes) -> bytes | None:
        """From `order BODY_SHA256 PROOF`; None unless the proof holds. So no stranger's body is ever read."""
        digest, _, proof = note.removeprefix(b"order ").partition(b" ")
        return digest if time.time() < self._valid_until(order_subject(path, digest), proof) else None

    def unseal(self, path: bytes, body: bytes) -> tuple[bytes, encryption.ReplyKey]:
        """Raises BrokenSeal."""
        if (keys := self._keys()) is None:
            raise encryption.DecryptionError
        return encryption.unseal(keys, self._worker, path, body)

    def _valid_until(self, subject: bytes, proof: bytes) -> int:
        keys = self._keys()
        return valid_until(keys, self._worker, subject, proof) if keys else 0

    def _keys(self) -> Keyring | None:
        # Read each time, so that a new key works, and a withdrawn one stops working, as soon as it is mounted.
        key = self._read("key")
        return Keyring(key, self._read("oldKey")) if key else None

    def _read(self, name: str) -> bytes | None:
        try:
            return (self._key_dir / name).read_bytes()
        except OSError:
            return None
