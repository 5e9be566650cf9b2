"""A service's keys as its Secret holds them: a JSON file for each purpose, named after it."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from fissile.auth.keys import Keyring, Purpose, PurposeKeys
from fissile.base.errors import UserError

KEY_BYTES = 32


class _File(msgspec.Struct, omit_defaults=True, rename="camel"):
    key: bytes
    old_key: bytes | None = None
    kept: dict[str, bytes] = {}
    old_kept: dict[str, bytes] = {}


def encode(keys: PurposeKeys) -> bytes:
    content = _File(keys.install.current, keys.install.old, dict(keys.kept), dict(keys.old_kept))
    return msgspec.json.encode(content, order="deterministic")


class KeyFiles:
    """Keys from files. Each is read once, so that all the roles of a process agree; a rotation restarts pods."""

    def __init__(self, folder: Path, roles: Collection[str]) -> None:
        self._folder, self._roles = folder, roles
        self._read: dict[Purpose, PurposeKeys] = {}

    def of(self, purpose: Purpose) -> PurposeKeys:
        if purpose not in self._read:
            found = self._decode(purpose)
            self._read[purpose] = PurposeKeys(purpose, Keyring(found.key, found.old_key), found.kept, found.old_kept)
        return self._read[purpose]

    def _decode(self, purpose: Purpose) -> _File:
        path = self._folder / purpose
        try:
            found = msgspec.json.decode(path.read_bytes(), type=_File)
        except OSError as error:
            cause = error.strerror
        except (msgspec.DecodeError, UnicodeError):
            cause = "it is not a key file"
        else:
            if all(len(key) == KEY_BYTES for key in Keyring(found.key, found.old_key).accepted):
                return found
            cause = f"a key must have {KEY_BYTES} bytes"
        raise UserError(
            f"The key {purpose!r} is needed to run {', '.join(sorted(self._roles))}, and {path} cannot be read: "
            f"{cause}.",
            "Mount the workload's Secret there: `pulumi up` makes it, and "
            "`python -m fissile_pulumi.render_keys` prints it.",
        )
