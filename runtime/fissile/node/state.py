"""The lock on a node's home folder, and the secret files in it."""

import fcntl
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fissile.base.errors import UserError, os_errors
from fissile.base.files import atomic_write
from fissile.settings.home import Home

# The CLI holds the lock for an instant to see whether a node runs.
LOCK_TIMEOUT_SECONDS = 1.0


@contextmanager
def lock_home(home: Home) -> Iterator[None]:
    """The kernel drops the lock with the process, so a killed node never blocks the next."""
    with os_errors(f"Cannot use {home.root}", "Set FISSILE_HOME to a folder of yours."):
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = home.lock.open("a")
    with lock:
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    hint = "Stop it, or set FISSILE_HOME to another folder."
                    raise UserError(f"Another node is running in {home.root}.", hint) from None
                time.sleep(0.05)
        home.address.unlink(missing_ok=True)
        try:
            yield
        finally:
            home.address.unlink(missing_ok=True)


def keep_private(*folders: Path) -> None:
    """For a home that was there already, and that other users can read. What is not ours to change stays as it is."""
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o700)


def load_or_create_secret(path: Path) -> str:
    """The secret in the file, made on first use. Only its owner can read the file."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip() if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text.", "Write the secret as text, or remove the file.") from None
    text = text or secrets.token_urlsafe(32)
    if not path.exists() or path.read_bytes() != text.encode():
        write_private(path, text)
    path.chmod(0o600)
    return text


def write_private(path: Path, text: str) -> None:
    """Atomically writes a file that only its owner can read."""
    with os_errors(f"Cannot write {path}", "Make room, or set FISSILE_HOME elsewhere."):
        atomic_write(path, text.encode(), 0o600)
