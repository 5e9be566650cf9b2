"""Tails one container's log file, through its rotations.

- The file stays open, so it is read to its end even after it is renamed or deleted.
- A runtime may write to the old file just after it has made the new one. So the move takes two quiet reads.
- The offset is always at the start of a line.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

READ_BYTES = 256 * 1024
_HEAD_BYTES = 128


class Position(Struct):
    inode: int = 0
    head: bytes = b""  # the file's first bytes, as inodes are reused
    offset: int = 0
    modified: int = 0


class Tail:
    def __init__(self, link: Path, position: Position) -> None:
        """Moves `position` as it reads. Raises OSError if there is no file."""
        self.position, self._path = position, link.resolve(strict=True)
        self._moving = False
        for path, stat in self._parts():
            if stat.st_ino == position.inode:
                self._file: BinaryIO = path.open("rb", buffering=0)
                return
        self._start(self._next() or self._path)

    def read(self) -> list[bytes] | None:
        """Some whole lines, or None once the log is deleted and all of it has been read."""
        at, descriptor = self.position, self._file.fileno()
        stat, head = os.fstat(descriptor), os.pread(descriptor, _HEAD_BYTES, 0)
        if stat.st_size < at.offset or not head.startswith(at.head):
            at.offset = 0  # emptied in place
        at.head, at.modified = head, stat.st_mtime_ns
        data = os.pread(descriptor, READ_BYTES, at.offset)
        whole, newline, _ = data.rpartition(b"\n")
        if newline or len(data) == READ_BYTES:  # no runtime writes so long a line, but it must not stop the rest
            at.offset += len(whole) + 1 if newline else len(data)
            self._moving = False
            return whole.split(b"\n")
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == at.inode:
                return []
        if not self._moving:
            self._moving = True
        elif following := self._next():
            old = self._file
            self._start(following)
            old.close()
            return self.read()
        elif not stat.st_nlink:
            return None
        return []

    def close(self) -> None:
        self._file.close()

    def _start(self, path: Path) -> None:
        self._file, at = path.open("rb", buffering=0), self.position
        at.inode, at.head, at.offset, self._moving = os.fstat(self._file.fileno()).st_ino, b"", 0, False

    def _next(self) -> Path | None:
        parts = self._parts()
        inodes = [stat.st_ino for _, stat in parts]
        if self.position.inode in inodes:
            later = parts[inodes.index(self.position.inode) + 1 :]
        else:
            later = [part for part in parts if part[0] == self._path or part[1].st_mtime_ns >= self.position.modified]
        return later[0][0] if later else None

    def _parts(self) -> list[tuple[Path, os.stat_result]]:
        """Oldest first. The kubelet adds a time to a rotated file's name, and Docker a number."""
        found = []
        for path in self._path.parent.glob(f"{self._path.name}*"):
            if path.suffix not in (".gz", ".tmp"):
                with suppress(FileNotFoundError):
                    found.append((path, path.stat()))
        return sorted(found, key=lambda part: (part[0] == self._path, part[1].st_mtime_ns, part[0]))
