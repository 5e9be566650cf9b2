"""Files to one archive, reproducibly: the same names, contents and execute bits always give the same bytes."""

import glob
import hashlib
import os
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from fissile.client import meter
from fissile.model.archives import MAX_ARCHIVE_BYTES
from fissile.model.errors import UserError
from fissile.model.resources.package import MAX_LITERAL_BYTES

MAX_FILES = 50_000
MAX_BYTES = MAX_ARCHIVE_BYTES
MAX_DEPTH = 100

# Never part of a project, whatever its ignore files say. The `.env` files hold secrets.
LEFT_OUT = (".git", ".venv", "venv/", ".env", ".env.*", "__pycache__/", ".*_cache/", ".DS_Store")
IGNORE_FILES = (".gitignore", ".fissileignore")

Members = dict[str, Path]  # by name in the archive
Skip = Callable[[Path], bool]


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    """It lives for as long as anything refers to it."""

    def __del__(self) -> None:
        self.close()


class Packed:
    """An archive's bytes, which stay on disk if they are many."""

    def __init__(self, what: str, file: IO[bytes]) -> None:
        self.what, self._file = what, file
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
    with path.open("rb") as source, meter.metered("Packing", size) as advance:
        for block in meter.blocks(source, advance):
            spool.write(block)  # `writelines` would hold them all in memory first
    if not spool.tell():
        raise UserError(f"{path} is empty. Save the code there first.")
    return Packed(str(path), spool)


def pack_project(path: Path) -> Packed:
    """A file as it is, or a folder's content without what its ignore files name."""
    return zip_members(str(path), project_members(path)) if path.is_dir() else pack_file(path)


def pack_globs(
    patterns: Sequence[str], root: Path = Path(), exclude: Sequence[str] = (), *, lone_file_as_is: bool = False
) -> Packed:
    """Fission's rule: a single zip is sent as it is."""
    members = glob_members(patterns, root, exclude)
    if len(members) == 1:
        ((name, path),) = members.items()
        if "/" not in name and path.is_file() and (lone_file_as_is or _is_zip(path)):
            return pack_file(path)
    return zip_members(", ".join(patterns), members)


def glob_members(patterns: Sequence[str], root: Path = Path(), exclude: Sequence[str] = ()) -> Members:
    """Each match lands at the archive's root, and a folder keeps its name."""
    matches: list[Path] = []
    for pattern in patterns:
        if not (found := _matches(pattern, root)):
            raise UserError(f"No file matches {str(root / pattern)!r}. Check the path.")
        matches += found
    excluded = {_plain(path) for pattern in exclude for path in _matches(pattern, root)}
    matches = [path for path in dict.fromkeys(matches) if not {_plain(path), *_plain(path).parents} & excluded]
    entries = (_walk(path, _plain(path).name, lambda inner: _plain(inner) in excluded) for path in matches)
    return _gather(entry for walk in entries for entry in walk)


def project_members(path: Path) -> Members:
    return _gather(_walk(path, "", _ignored_in(path))) if path.is_dir() else {path.name: path}


def zip_members(what: str, members: Members) -> Packed:
    if not members:
        raise UserError(f"{what} has no file to send. Check the path, and what is ignored or excluded.")
    facts = {name: _regular(path) for name, path in sorted(members.items())}
    _check_size(what, size := sum(fact.st_size for fact in facts.values()))
    # Builds of zlib differ in their output, so compress only what would not fit inline otherwise.
    stored_size = 22 + sum(76 + 2 * len(name.encode()) + fact.st_size for name, fact in facts.items())
    method = zipfile.ZIP_STORED if stored_size < MAX_LITERAL_BYTES else zipfile.ZIP_DEFLATED
    spool = _Spool(MAX_LITERAL_BYTES)
    with zipfile.ZipFile(spool, "w") as archive, meter.metered("Packing", size) as advance:
        for name, fact in facts.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.file_size = 3, fact.st_size  # the size tells whether it needs ZIP64
            entry.compress_type = zipfile.ZIP_STORED if _is_dense(members[name], fact.st_size) else method
            entry.external_attr = (stat.S_IFREG | (0o755 if fact.st_mode & stat.S_IXUSR else 0o644)) << 16
            with members[name].open("rb") as source, archive.open(entry, "w") as member:
                member.writelines(meter.blocks(source, advance))
    return Packed(what, spool)


def _is_dense(path: Path, size: int) -> bool:
    """Whether it is large and already compressed, so that deflating it would only take time."""
    if size < 4 * meter.BLOCK:
        return False
    with path.open("rb") as file:
        file.seek(size // 2)
        return len(zlib.compress(file.read(meter.BLOCK), 1)) > 0.97 * meter.BLOCK


def _matches(pattern: str, root: Path) -> list[Path]:
    if os.path.lexists(root / pattern):  # its name may have a bracket in it
        return [root / pattern]
    return [root / found for found in sorted(glob.glob(pattern, root_dir=root, include_hidden=True))]  # noqa: PTH207


def _plain(path: Path) -> Path:
    """Absolute and with no `..`, but with its links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _walk(path: Path, name: str, skip: Skip, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Links are followed, as an archive holds none."""
    if not path.is_dir():
        yield name, path
        return
    if (real := path.resolve()) in above or len(above) >= MAX_DEPTH:
        raise UserError(f"{path} links to a folder above itself, or is over {MAX_DEPTH} deep. Remove or ignore it.")
    for inner in sorted(path.iterdir()):
        # What is neither file nor folder is an editor's lock link, a socket or the like.
        if (inner.is_file() or inner.is_dir()) and not skip(inner):
            yield from _walk(inner, f"{name}/{inner.name}".lstrip("/"), skip, (*above, real))


def _gather(entries: Iterable[tuple[str, Path]]) -> Members:
    members: Members = {}
    for name, path in entries:
        if members.setdefault(name, path) != path:
            raise UserError(f"{members[name]} and {path} would both be {name!r} in the archive. Name their folders.")
        if len(members) > MAX_FILES:
            raise UserError(f"There are over {MAX_FILES} files to send, up to {path}. Leave some out.")
        if name.encode(errors="ignore").decode() != name:
            raise UserError(f"The name of {str(path)!a} is not UTF-8. Rename it.")
    return members


def _ignored_in(root: Path) -> Skip:
    """Git's rule: the nearest ignore file that has a word on a path decides."""
    from pathspec import GitIgnoreSpec

    from fissile.client.text import read_ignore_rules

    always = GitIgnoreSpec.from_lines([*LEFT_OUT, *IGNORE_FILES])
    rules: dict[Path, GitIgnoreSpec] = {}

    def ignored(path: Path) -> bool:
        slash = "/" if path.is_dir() else ""
        if always.match_file(path.name + slash):
            return True
        for folder in (root / parent for parent in path.relative_to(root).parents):
            if folder not in rules:
                rules[folder] = read_ignore_rules(folder / name for name in IGNORE_FILES)
            verdict = rules[folder].check_file(path.relative_to(folder).as_posix() + slash).include
            if verdict is not None:
                return verdict
        return False

    return ignored


def _regular(path: Path) -> os.stat_result:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise UserError(f"{path} {problem}. Check the path.")
    return path.stat()


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".zip" or file.read(4) == b"PK\x03\x04"


def _check_size(what: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{what} is {size >> 20} MiB, and the most is {MAX_BYTES >> 20} MiB. Leave some of it out.")
