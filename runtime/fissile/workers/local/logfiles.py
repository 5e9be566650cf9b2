"""The log files of local workers, which outlive them.

logs/workers/<namespace>/<worker>.log                       the newest part; `.log.1` is the part before
logs/functions/<namespace>/<function>/<uid>/<worker>.log    a link to it
logs/times/<namespace>/<worker>.log                         when each stretch of that part was written
"""

import bisect
import io
import os
import struct
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

PART_BYTES = 1 << 20
TOTAL_BYTES = 256 << 20
TOTAL_FILES = 2000
PRUNE_SECONDS = 60
_MARK = struct.Struct("<Id")  # an offset, and the time at which the bytes from there on came
_MARK_SECONDS = 0.001  # the least between two


class LogFile:
    """At most two parts of PART_BYTES. A full disk loses output, and never blocks the worker."""

    def __init__(self, home: Path, namespace: str, worker: str) -> None:
        self.path = home / "logs" / "workers" / namespace / f"{worker}.log"
        self._links = home / "logs" / "functions" / namespace
        self._size, self._marked = 0, 0.0

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            if self._size + len(data) > PART_BYTES:
                self._size = 0
                for path in (self.path, _times(self.path)):
                    path.replace(_older(path))
            if not self._size:
                self._marked = 0
                for path in (self.path, _times(self.path)):
                    path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                if abs((now := time.time()) - self._marked) >= _MARK_SECONDS:
                    self._marked = now
                    with _times(self.path).open("ab") as marks:
                        marks.write(_MARK.pack(file.tell(), now))
                self._size += file.write(data)

    def link_to(self, function: str, uid: str) -> Path | None:
        """Links this log into the function's folder. Returns the link, if it is new."""
        with suppress(OSError):
            folder = self._links / function / uid
            folder.mkdir(parents=True, exist_ok=True)
            (link := folder / self.path.name).symlink_to(os.path.relpath(self.path, folder))
            return link
        return None

    def tail(self, lines: int, *, timestamps: bool = False, since: float = 0) -> str:
        """With `timestamps`, each line starts with its time and a space, as the kubelet gives it."""
        if lines <= 0:
            return ""
        data, marks = b"", list[tuple[int, float]]()
        for part in (self.path, _older(self.path)):
            if data.count(b"\n") <= lines:
                with suppress(OSError):
                    data = part.read_bytes() + data
                    marks = [(offset - len(data), at) for offset, at in _marks(part)] + marks
        if since:  # the marks count back from the end
            data = data[len(data) + next((offset for offset, at in marks if at >= since), 0) :]
        last = io.BytesIO(data).readlines()[-lines:]
        return b"".join(_timestamped(last, marks) if timestamps else last).decode(errors="replace")

    def read_from(
        self, before: dict[int, int], *, timestamps: bool = False, since: float = 0
    ) -> tuple[bytes, dict[int, int]]:
        """What it has gained since those offsets, and the new ones. They are by inode, as a part is renamed."""
        gained, offsets = b"", dict[int, int]()
        for part in (_older(self.path), self.path):
            with suppress(OSError), part.open("rb") as file:
                status = os.fstat(file.fileno())
                start = offsets.get(status.st_ino) or before.get(status.st_ino, 0)
                marks = _marks(part) if (since or timestamps) and start < status.st_size else []
                if since:
                    start = max(start, next((offset for offset, at in marks if at >= since), status.st_size))
                file.seek(start)
                lines = io.BytesIO(file.read(max(status.st_size - start, 0))).readlines()
                offsets[status.st_ino] = end = file.tell()
                if timestamps and lines:
                    if not since and start and os.pread(file.fileno(), 1, start - 1) != b"\n":
                        gained += lines.pop(0)  # the rest of a line that has its time
                    lines = list(_timestamped(lines, [(offset - end, at) for offset, at in marks]))
                gained += b"".join(lines)
        return gained, offsets


def linked_logs(home: Path, namespace: str, function: str, uid: str = "", created: float = 0) -> dict[Path, float]:
    """The logs of a function's workers, each with the time from which it is that function's.

    With no `uid`, those of every function that has had the name.
    """
    links = list((home / "logs" / "functions" / namespace / function).glob("**/*.log"))
    links_of = Counter(link.name for link in links if link.parent.name != function)
    found = {}
    for link in links:
        with suppress(OSError):
            if link.parent.name == uid:
                # A shared worker may have held an earlier function of that name.
                found[link.resolve()] = link.lstat().st_mtime if links_of[link.name] > 1 else 0
            elif not uid or (link.parent.name == function and not links_of[link.name]):
                found[link.resolve()] = created  # older links have no uid
    return found


def function_logs(home: Path, namespace: str, function: str, uid: str = "") -> list[Path]:
    """The files that the function's workers wrote, the one written last at the end."""
    return parts_by_age(linked_logs(home, namespace, function, uid))


def parts_by_age(logs: Iterable[Path]) -> list[Path]:
    return [path for path, _ in _by_age([part for path in logs for part in (_older(path), path)])]


def prune(home: Path, running: Collection[Path]) -> None:
    """Deletes the oldest files of workers that have ended, until the totals are kept."""
    files = _by_age(list(home.glob("logs/workers/*/*")))
    count, size = len(files), sum(size for _, size in files)
    spared = {*running, *map(_older, running)}
    for path, length in files:
        if (count > TOTAL_FILES or size > TOTAL_BYTES) and path not in spared:
            path.unlink(missing_ok=True)
            _times(path).unlink(missing_ok=True)
            count, size = count - 1, size - length
    # What is new may be a worker's that has started since `running` was listed, and has yet to print.
    cutoff = time.time() - PRUNE_SECONDS
    deepest_first = ("*/*/*/*", "*/*/*", "*/*")
    for path in [path for pattern in deepest_first for path in home.glob(f"logs/functions/{pattern}")]:
        with suppress(OSError):
            if path.lstat().st_mtime < cutoff:
                if not path.is_symlink():
                    path.rmdir()  # if it is empty
                elif not path.exists() and path.resolve() not in spared:
                    path.unlink()


def _times(part: Path) -> Path:
    return part.parents[2] / "times" / part.parent.name / part.name


def _marks(part: Path) -> list[tuple[int, float]]:
    content = _times(part).read_bytes()
    return list(_MARK.iter_unpack(content[: len(content) - len(content) % _MARK.size]))


def _timestamped(lines: list[bytes], marks: list[tuple[int, float]]) -> Iterator[bytes]:
    """The marks' offsets count back from the end of the last line."""
    offset = -sum(map(len, lines))
    for line in lines:
        before = bisect.bisect_right(marks, offset, key=lambda mark: mark[0])
        at = datetime.fromtimestamp(marks[before - 1][1] if before else 0, UTC)
        yield at.isoformat().encode() + b" " + line
        offset += len(line)


def _older(path: Path) -> Path:
    return path.with_name(path.name + ".1")


def _by_age(paths: list[Path]) -> list[tuple[Path, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, path.stat()))
    return [(path, stat.st_size) for path, stat in sorted(found, key=lambda entry: entry[1].st_mtime_ns)]
