"""Leave to do one thing to one archive, for one namespace and a few minutes. The storage service honours it."""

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


def grant(keys: Keyring, action: Action, archive_id: str, now: float) -> str:
    """`keys` are a namespace's. A listing names no archive."""
    return tokens.prove(keys, action, _subject(archive_id), now + LIFETIME_SECONDS - tokens.LIFETIME_SECONDS).decode()


def allows(keys: Keyring, action: Action, archive_id: str, claimed: str, now: float) -> bool:
    return claimed.isascii() and tokens.valid_until(keys, action, _subject(archive_id), claimed.encode()) > now


def _subject(archive_id: str) -> bytes:
    return archive_id.encode(errors="replace")
