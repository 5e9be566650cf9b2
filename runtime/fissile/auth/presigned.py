"""Presigned tokens, each for one action on one archive, for a few minutes. The storage service checks them."""

from typing import Literal

from fissile.auth import tokens
from fissile.auth.keys import Keyring, Keys
from fissile.model import archives

Action = Literal["read", "write", "delete", "list"]

HEADER = "X-Fissile-Grant"
PARAMETER = "grant"  # for a caller that is handed nothing but a URL
LIFETIME_SECONDS = 600  # until the request starts


def install_keys(keys: Keys) -> Keyring:
    return keys.of("archives").install


def namespace_keys(install: Keyring, namespace: str) -> Keyring:
    return install.derive(archives.KEY_PURPOSE, namespace)


def sign(keys: Keyring, action: Action, archive_id: str, now: float) -> str:
    """`keys` are a namespace's. A listing names no archive."""
    return tokens.sign(keys, action, _subject(archive_id), now + LIFETIME_SECONDS - tokens.LIFETIME_SECONDS).decode()


def allows(keys: Keyring, action: Action, archive_id: str, token: str, now: float) -> bool:
    return token.isascii() and tokens.valid_until(keys, action, _subject(archive_id), token.encode()) > now


def _subject(archive_id: str) -> bytes:
    return archive_id.encode(errors="replace")
