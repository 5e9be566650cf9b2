"""Blobs as files. Each is written aside, flushed, and then renamed into place."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from fissile.base.files import flush
from fissile.services.archives.blobs.base import Blob, Reader
from fissile.services.archives.blobs.staging import disk_errors, draft_in


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.staging = root / ".staging"

    def put(self, key: str, file: Path) -> None:
        with disk_errors():
            self._place(key, file, replace=True)

    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        with disk_errors(), draft_in(self.staging) as draft:
            self.staging.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            self._place(key, draft, replace=replace)

    def open(self, key: str) -> tuple[int, Reader] | None:
        with disk_errors(), suppress(FileNotFoundError):
            file = (self._root / key).open("rb")
            return os.fstat(file.fileno()).st_size, file
        return None

    def stat(self, key: str) -> Blob | None:
        with disk_errors(), suppress(FileNotFoundError):
            facts = (self._root / key).stat()
            if stat.S_ISREG(facts.st_mode):
                return Blob(key, facts.st_size, facts.st_mtime)
        return None

    def list(self, prefix: str = "") -> list[Blob]:
        wanted, slash, _ = prefix.partition("/")
        with disk_errors():
            # A volume's root has a `lost+found` that only root may read.
            folders = [wanted] if slash else set(_names(self._root)) - {self.staging.name, "lost+found"}
            keys = [f"{folder}/{name}" for folder in folders for name in _names(self._root / folder)]
        return [blob for key in sorted(keys) if key.startswith(prefix) and (blob := self.stat(key))]

    def delete(self, key: str) -> None:
        with disk_errors():
            (self._root / key).unlink(missing_ok=True)

    def _place(self, key: str, file: Path, *, replace: bool) -> None:
        target = self._root / key
        target.parent.mkdir(exist_ok=True)
        flush(file)
        if replace:
            file.replace(target)
        else:
            with suppress(FileExistsError):
                target.hardlink_to(file)
        flush(target.parent)


def _names(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
