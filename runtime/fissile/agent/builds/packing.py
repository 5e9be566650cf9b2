"""Packs a build's result into a deployment archive. These calls block.

Invariants:
- No link is followed, whenever it was made: the build may not read what the agent can.
- The same files give the same bytes, so a rebuild that changes nothing replaces no worker.
"""

import hashlib
import os
import shutil
import stat
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from fissile.agent.archive import MAX_DEPTH, MAX_FILES, MAX_UNPACKED_BYTES, stays_inside
from fissile.agent.builds.layers import Layers
from fissile.protocol.builds import BuildFailed

_BLOCK = 1024 * 1024
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_QUICKEST = 1


def pack(
    result: Path,
    target: Path,
    credentials: Mapping[str, str],
    cancelled: threading.Event,
    *,
    zip_lone_file: bool,
    layers: Layers | None = None,
) -> str:
    """Returns the archive's SHA-256. Raises BuildFailed, or OSError."""
    if result.is_symlink() or not result.exists():
        made = "made $DEPLOY_PKG a link" if result.is_symlink() else "did not make $DEPLOY_PKG"
        raise BuildFailed("NoResult", f'the command {made}. End it with: cp -r "$SRC_PKG" "$DEPLOY_PKG"')

    def pack_layer(folder: Path, opened: int, draft: Path) -> None:
        with zipfile.ZipFile(draft, "w") as archive:
            _Packer(folder, credentials, cancelled).add(archive, opened, ())

    packer = _Packer(result, credentials, cancelled)
    opened = os.open(result, _FLAGS)
    try:
        is_folder = stat.S_ISDIR(os.fstat(opened).st_mode)
        if is_folder or zip_lone_file:
            if layer := layers and layers.chosen(pack_layer):
                with target.open("wb") as file:
                    shutil.copyfileobj(layer, file, _BLOCK)
            with zipfile.ZipFile(target, "a" if layer else "w") as archive:
                packer.count(archive.infolist())
                packer.add(archive, opened, () if is_folder else (result.name,))
        else:
            with target.open("wb") as file:
                packer.copy(opened, file, result.name)
    finally:
        os.close(opened)
    with target.open("rb") as written:
        return hashlib.file_digest(written, "sha256").hexdigest()


class _Packer:
    def __init__(self, root: Path, credentials: Mapping[str, str], cancelled: threading.Event) -> None:
        self._root, self._cancelled = root, cancelled
        self._credentials = {text.encode(): name for text, name in credentials.items()}
        self._overlap = max(map(len, self._credentials), default=1)
        self._files = self._bytes = 0

    def count(self, entries: list[zipfile.ZipInfo]) -> None:
        self._files += len(entries)
        self._bytes += sum(entry.file_size for entry in entries)

    def add(self, archive: zipfile.ZipFile, opened: int, parts: tuple[str, ...]) -> None:
        found, name = os.fstat(opened), "/".join(parts)
        if not stat.S_ISDIR(found.st_mode):
            entry = self._entry(name, stat.S_IFREG | (0o755 if found.st_mode & 0o111 else 0o644))
            entry.file_size, entry.compress_type = found.st_size, zipfile.ZIP_DEFLATED
            entry._compresslevel = _QUICKEST  # type: ignore[attr-defined]  # public only since Python 3.13
            with archive.open(entry, "w") as file:
                self.copy(opened, file, name)
            return
        if len(parts) >= MAX_DEPTH:
            raise BuildFailed("BadResult", f"the result is more than {MAX_DEPTH} folders deep")
        children = sorted(os.listdir(opened))
        if parts and not children:
            archive.writestr(self._entry(f"{name}/", stat.S_IFDIR | 0o755), b"")
        for child in children:
            self._add_child(archive, opened, (*parts, child))

    def copy(self, opened: int, file: IO[bytes], name: str) -> None:
        if not stat.S_ISREG(os.fstat(opened).st_mode):
            raise BuildFailed("BadResult", f"{name!r} in the result is neither a file nor a folder")
        before = b""
        for block in self._blocks(opened):
            seen = before + block
            for text, variable in self._credentials.items():
                if text in seen:
                    message = f"{name!r} in the result holds the credential in {variable}. Have the build remove it."
                    raise BuildFailed("CredentialInResult", message)
            before = seen[-self._overlap :]
            file.write(block)

    def _add_child(self, archive: zipfile.ZipFile, folder: int, parts: tuple[str, ...]) -> None:
        mode = os.lstat(parts[-1], dir_fd=folder).st_mode
        if stat.S_ISLNK(mode):
            name, destination = "/".join(parts), os.readlink(parts[-1], dir_fd=folder)
            if not stays_inside(self._root.joinpath(*parts), self._root):
                message = f"the link {name!r} -> {destination!r} leaves the result. Copy what it names instead."
                raise BuildFailed("BadResult", message)
            archive.writestr(self._entry(name, stat.S_IFLNK | 0o777), os.fsencode(destination))
        elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            opened = os.open(parts[-1], _FLAGS, dir_fd=folder)
            try:
                self.add(archive, opened, parts)
            finally:
                os.close(opened)

    def _entry(self, name: str, mode: int) -> zipfile.ZipInfo:
        self._files += 1
        if self._files > MAX_FILES:
            raise BuildFailed("BadResult", f"the result holds more than {MAX_FILES} files")
        if name != name.encode(errors="replace").decode():
            raise BuildFailed("BadResult", f"the name {name!a} in the result is not UTF-8. Rename it.")
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        return entry

    def _blocks(self, opened: int) -> Iterator[bytes]:
        if self._bytes + os.fstat(opened).st_size > MAX_UNPACKED_BYTES:
            raise BuildFailed("BadResult", f"the result is larger than the limit of {MAX_UNPACKED_BYTES} bytes")
        while not self._cancelled.is_set():
            if not (block := os.read(opened, _BLOCK)):
                return
            self._bytes += len(block)
            yield block
        raise BuildFailed("Cancelled", "packing was cancelled")
