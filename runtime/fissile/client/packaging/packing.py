"""Reproducible zip archives: the same names, contents and execute bits always give the same bytes."""

import hashlib
import os
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

from fissile.base.errors import UserError
from fissile.client.packaging import members as selecting
from fissile.client.packaging import progress_bar
from fissile.client.packaging.members import Members, Selection
from fissile.model.archives import MAX_ARCHIVE_BYTES
from fissile.model.resources.package import MAX_LITERAL_BYTES

MAX_BYTES = MAX_ARCHIVE_BYTES
_NODE_LOCKS = ("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml")


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    """It lives for as long as anything refers to it."""

    def __del__(self) -> None:
        self.close()


class Packed:
    """An archive's bytes, which stay on disk if they are many."""

    def __init__(self, what: str, file: IO[bytes]) -> None:
        self.what, self._file = what, file
        self.note = ""  # for the user: what was left out
        self.filename = ""  # of a lone file that is not a zip
        self.size = file.seek(0, os.SEEK_END)
        self.sha256 = hashlib.file_digest(self.rewound(), "sha256").hexdigest()  # type: ignore[call-overload]

    def rewound(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file


def pack_file(path: Path) -> Packed:
    """The file as it is."""
    _check_size(str(path), size := _regular(path).st_size)
    # A copy, so that a save during the upload cannot make the checksum wrong.
    spool = _Spool(MAX_LITERAL_BYTES)
    with path.open("rb") as source, progress_bar.shown("Packing", size) as advance:
        for block in progress_bar.blocks(source, advance):
            spool.write(block)  # `writelines` would hold them all in memory first
    if not spool.tell():
        raise UserError(f"{path} is empty.", "Save the code there first.")
    return Packed(str(path), spool)


def pack_project(path: Path, private: Collection[Path] = (), *, node_modules: bool = True) -> Packed:
    """A file as it is, or a zip of a folder's content."""
    return pack(str(path), selecting.of_project(path, private=private, node_modules=node_modules), zipped=path.is_dir())


def pack_globs(patterns: Sequence[str], root: Path = Path(), *, lone_file_as_is: bool = False) -> Packed:
    return pack(", ".join(patterns), selecting.of_globs(patterns, root), zipped=False if lone_file_as_is else None)


def pack(what: str, selection: Selection, *, zipped: bool | None) -> Packed:
    """`zipped` is about a lone file. None is Fission's rule: it is zipped, unless it is a zip."""
    members, omissions = selection.members, selection.omissions
    if not members:
        hint = f"Left out: {omissions}. Name a file exactly to send it." if omissions else "Check the path."
        raise UserError(f"{what} has no file to send.", hint)
    (name, path), *others = members.items()
    is_lone = not others and "/" not in name
    as_is = is_lone and (zipped is False or (zipped is None and path.is_file() and _is_zip(path)))
    packed = pack_file(path) if as_is else _zip(what, members)
    packed.filename = name if as_is and not _is_zip(path) else ""
    packed.note = omissions and f"Left out of {what}: {omissions}"
    return packed


def project_members(path: Path) -> Members:
    """The files to examine and to watch. A lock file stands for the node_modules beside it."""
    is_locked = any((path / name).is_file() for name in _NODE_LOCKS)
    return selecting.of_project(path, node_modules=not is_locked).members


def _zip(what: str, members: Members) -> Packed:
    stats = {name: _regular(path) for name, path in sorted(members.items())}
    _check_size(what, size := sum(info.st_size for info in stats.values()))
    # Builds of zlib differ in their output, so compress only what would not fit inline otherwise.
    stored_size = 22 + sum(76 + 2 * len(name.encode()) + info.st_size for name, info in stats.items())
    method = zipfile.ZIP_STORED if stored_size < MAX_LITERAL_BYTES else zipfile.ZIP_DEFLATED
    spool = _Spool(MAX_LITERAL_BYTES)
    with zipfile.ZipFile(spool, "w") as archive, progress_bar.shown("Packing", size) as advance:
        for name, info in stats.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.file_size = 3, info.st_size  # the size tells whether it needs ZIP64
            entry.compress_type = zipfile.ZIP_STORED if _is_compressed(members[name], info.st_size) else method
            entry.external_attr = (stat.S_IFREG | (0o755 if info.st_mode & stat.S_IXUSR else 0o644)) << 16
            with members[name].open("rb") as source, archive.open(entry, "w") as member:
                member.writelines(progress_bar.blocks(source, advance))
    return Packed(what, spool)


def _is_compressed(path: Path, size: int) -> bool:
    """Whether it is large and already compressed, so that deflating it would only take time."""
    if size < 4 * progress_bar.BLOCK:
        return False
    with path.open("rb") as file:
        file.seek(size // 2)
        return len(zlib.compress(file.read(progress_bar.BLOCK), 1)) > 0.97 * progress_bar.BLOCK


def _regular(path: Path) -> os.stat_result:
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}.", "Check the path.")
    return path.stat()


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".zip" or file.read(4) == b"PK\x03\x04"


def _check_size(what: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{what} is {size >> 20} MiB, and the most is {MAX_BYTES >> 20} MiB.", "Leave some of it out.")
