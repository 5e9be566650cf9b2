"""Workers' output, which outlives them.

logs/workers/<namespace>/<worker>.log                 the newest part; `.log.1` is the part before
logs/functions/<namespace>/<function>/<worker>.log    a link to it
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

PART_BYTES = 1 << 20
TOTAL_BYTES = 256 << 20
TOTAL_FILES = 2000


class LogFile:
    """At most two parts of PART_BYTES. A full disk loses output, and never blocks the worker."""

    def __init__(self, home: Path, namespace: str, worker: str) -> None:
        self.path = home / "logs" / "workers" / namespace / f"{worker}.log"
        self._links = home / "logs" / "functions" / namespace
        self._size = 0

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            if self._size + len(data) > PART_BYTES:
                self._size = 0
                self.path.replace(_older(self.path))
            if not self._size:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                self._size += file.write(data)

    def file_under(self, function: str) -> None:
        with suppress(OSError):
            folder = self._links / function
            folder.mkdir(parents=True, exist_ok=True)
            (folder / self.path.name).symlink_to(os.path.relpath(self.path, folder))

    def tail(self, lines: int) -> str:
        data = b""
        for part in (self.path, _older(self.path)):
            if data.count(b"\n") <= lines:
                with suppress(OSError):
                    data = part.read_bytes() + data
        return b"".join(data.splitlines(keepends=True)[-lines:]).decode(errors="replace") if lines > 0 else ""


def function_logs(home: Path, namespace: str, function: str) -> list[Path]:
    """The files that the function's workers wrote, the one written last at the end."""
    newest = [link.resolve() for link in (home / "logs" / "functions" / namespace / function).glob("*.log")]
    return [path for path, _ in _by_age([part for path in newest for part in (_older(path), path)])]


def prune(home: Path, running: Collection[Path]) -> None:
    """Deletes the oldest files of workers that have ended, until the totals are kept."""
    files = _by_age(list(home.glob("logs/workers/*/*")))
    count, size = len(files), sum(size for _, size in files)
    spared = {*running, *map(_older, running)}
    for path, length in files:
        if (count > TOTAL_FILES or size > TOTAL_BYTES) and path not in spared:
            path.unlink(missing_ok=True)
            count, size = count - 1, size - length
    for link in home.glob("logs/functions/*/*/*"):
        if not link.exists() and link.resolve() not in spared:
            link.unlink(missing_ok=True)


def _older(path: Path) -> Path:
    return path.with_name(path.name + ".1")


def _by_age(paths: list[Path]) -> list[tuple[Path, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, path.stat()))
    return [(path, stat.st_size) for path, stat in sorted(found, key=lambda entry: entry[1].st_mtime_ns)]
