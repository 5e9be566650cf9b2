"""The disk buffer: batches not yet written to InfluxDB, as numbered files. When it is full, the oldest are dropped."""

import logging
import threading
from pathlib import Path

from fissile.base.files import atomic_write

log = logging.getLogger(__name__)

_BLOCK = 4096  # the least that a file takes


class Spool:
    """One thread may add while another takes."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._max_bytes, self._lock = folder, max_bytes, threading.Lock()
        self._sizes = {int(path.stem): _on_disk(path.stat().st_size) for path in sorted(folder.glob("*.batch"))}
        self._last = max(self._sizes, default=0)
        self.size = sum(self._sizes.values())
        self.dropped_bytes = 0

    def add(self, batch: bytes) -> None:
        with self._lock:
            while self._sizes and self.size + _on_disk(len(batch)) > self._max_bytes:
                if not self.dropped_bytes:
                    log.warning("the buffer is full, so its oldest lines are dropped")
                self.dropped_bytes += self._remove(next(iter(self._sizes)))
            atomic_write(self._path(self._last + 1), batch)
            self._last += 1
            self._sizes[self._last] = _on_disk(len(batch))
            self.size += self._sizes[self._last]

    def oldest(self, about_bytes: int) -> dict[int, bytes]:
        """By number. They stay until they are removed."""
        found = {}
        with self._lock:
            for number, size in self._sizes.items():
                found[number] = self._path(number).read_bytes()
                if (about_bytes := about_bytes - size) <= 0:
                    break
        return found

    def remove(self, numbers: list[int]) -> None:
        with self._lock:
            for number in numbers:
                self._remove(number)

    def _remove(self, number: int) -> int:
        self._path(number).unlink(missing_ok=True)
        size = self._sizes.pop(number, 0)
        self.size -= size
        return size

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:020}.batch"


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
