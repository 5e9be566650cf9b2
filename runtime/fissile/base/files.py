"""Durable file writes: fsync, and atomic replacement."""

import os
from pathlib import Path


def flush(path: Path) -> None:
    """Fsyncs a file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def atomic_write(path: Path, content: bytes, mode: int = 0o666) -> None:
    """A reader, or the next start after a crash, finds the file as it was or with all of `content`."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
