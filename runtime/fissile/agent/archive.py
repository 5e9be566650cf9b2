"""Unpacks an untrusted zip, made on any operating system.

Invariants:
- Names, counts and sizes are checked before the first byte is written. zipfile reads no more than an entry declares.
- Links are made last, so nothing is ever written through one.
"""

import codecs
import contextlib
import errno
import io
import os
import re
import shutil
import stat
import threading
import unicodedata
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

MAX_FILES = 200_000
MAX_UNPACKED_BYTES = 8 * 1024**3
MAX_DEPTH = 100
MAX_INDEX_BYTES = 64 * 1024**2

_BLOCK = 1024 * 1024
_OTHERS_WRITE = 0o022
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_PROGRAM_MAGIC = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")
_SHELL_SUFFIXES = (".sh", ".bash")
_SOURCE_SUFFIXES = (*_SHELL_SUFFIXES, ".js", ".mjs", ".cjs", ".rb", ".ru", ".php", ".go", ".py")
_MANIFESTS = ("package.json", "composer.json", "Gemfile", "go.mod", "go.sum")

Parts = tuple[str, ...]
Entries = dict[Parts, zipfile.ZipInfo]


class BadArchive(Exception):
    pass


def unpack(
    archive: Path,
    target: Path,
    *,
    entry_point: str = "",
    command: str = "",
    for_any_user: bool = False,
    cancelled: threading.Event | None = None,
) -> None:
    """Makes `target`. One folder that wraps everything is left out, unless `entry_point` or `command` names it.

    Raises BadArchive, or OSError if it cannot write; the caller then removes `target`.
    """
    try:
        with _IndexGuard(archive) as file, zipfile.ZipFile(file) as opened:
            file.guarding = False
            entries = _unwrapped(_checked_entries(opened), entry_point, command)
            _check_size(entries, target.parent)
            _extract(opened, entries, target, _OTHERS_WRITE * for_any_user, cancelled or threading.Event())
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise BadArchive(f"the zip is damaged: {error}") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = Path(error.filename2 or error.filename).name
        raise BadArchive(f"the zip uses {name!r} both as a folder and as a file or link") from error
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise BadArchive("the zip holds a name that is too long for a file; shorten it") from error
        raise


class _IndexGuard(io.FileIO):
    """zipfile takes in the index with one read and builds an object per entry, so the limit is applied here."""

    guarding = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.guarding and (size or 0) > MAX_INDEX_BYTES:
            raise BadArchive(f"the zip's list of files exceeds {MAX_INDEX_BYTES} bytes")
        data = super().read(size)
        if self.guarding and data.count(b"PK\x01\x02") > MAX_FILES:
            raise BadArchive(f"the zip holds more than {MAX_FILES} files")
        return data


def _checked_entries(opened: zipfile.ZipFile) -> Entries:
    entries = {}
    for info in opened.infolist():
        name = _name_of(info)
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts or re.match(r"/+[^/]|[A-Za-z]:/", name):
            raise BadArchive(f"{name!r} in the zip is outside its folder")
        if len(parts) > MAX_DEPTH:
            raise BadArchive(f"{name[:100]!r}... in the zip is more than {MAX_DEPTH} folders deep")
        if not 0 <= info.header_offset < opened.start_dir:
            raise BadArchive("the zip is damaged: an entry starts outside the file")
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise BadArchive(f"{name!r} in the zip is encrypted; pack it without a password")
        # zipfile cannot bound the memory that the other methods take.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadArchive(f"{name!r} in the zip uses an unsupported compression; pack it with deflate")
        if parts and parts[0] != "__MACOSX" and parts[-1] != ".DS_Store":
            entries[parts] = info
    return entries


def _name_of(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()  # macOS writes UTF-8 without saying so
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _is_folder(info: zipfile.ZipInfo) -> bool:
    return info.filename.endswith(("/", "\\")) or stat.S_ISDIR(info.external_attr >> 16)


def _unwrapped(entries: Entries, entry_point: str, command: str) -> Entries:
    tops = {parts[0] for parts in entries}
    if len(tops) != 1:
        return entries
    [top] = tops
    if (top,) in entries and not _is_folder(entries[top,]):
        return entries
    inner = {parts[1:]: info for parts, info in entries.items() if len(parts) > 1}
    if command:
        # As part of a path or a module, or as an argument of its own. After `run` it is a script's name.
        name = re.escape(top)
        is_named = re.search(rf"(?<![\w-]){name}[/.]|(?<!run)(?:[\s=][\"']?|\./){name}(?![^\s\"';&|:])", command)
        return entries if is_named and all(parts[0].partition(".")[0] != top for parts in inner) else inner
    steps = re.split(r"[./]|::", entry_point.removeprefix("./") or "main.main")
    # In `hello.main`, `hello` is the folder unless there is a `hello/hello.py` for it to mean.
    names_inner_file = len(steps) <= 2 and "/" not in entry_point and any(p[0].startswith(f"{top}.") for p in inner)
    names_inner_folder = any(len(parts) > 1 and parts[0] == top for parts in inner)
    return entries if steps[0] == top and not (names_inner_file or names_inner_folder) else inner


def _check_size(entries: Entries, folder: Path) -> None:
    size = sum(info.file_size for info in entries.values())
    if size > MAX_UNPACKED_BYTES:
        raise BadArchive(f"the zip unpacks to {size} bytes; the limit is {MAX_UNPACKED_BYTES}")
    if size > (free := shutil.disk_usage(folder).free):
        raise BadArchive(f"the zip unpacks to {size} bytes, and the disk has only {free} free")


def _extract(opened: zipfile.ZipFile, entries: Entries, target: Path, mode: int, cancelled: threading.Event) -> None:
    """`mode` has the permissions to add."""
    folders = {parts if _is_folder(info) else parts[:-1] for parts, info in entries.items()}
    for parts in sorted({(), *folders}):
        target.joinpath(*parts).mkdir(parents=True, exist_ok=True)
    for folder, _, _ in os.walk(target) if mode else ():
        Path(folder).chmod(0o755 | mode)
    links = {}
    for parts, info in entries.items():
        if stat.S_ISLNK(info.external_attr >> 16):
            with opened.open(info) as source:
                links[target.joinpath(*parts)] = source.read(4096).decode()
        elif not _is_folder(info):
            with target.joinpath(*parts).open("wb") as file:
                _extract_file(opened, info, file, mode, cancelled)
    for path, destination in links.items():
        if not destination:
            raise BadArchive(f"the link {str(path.relative_to(target))!r} in the zip leads nowhere")
        path.symlink_to(destination)
    for path, destination in links.items():
        if not stays_inside(path, target):
            raise BadArchive(f"the link {str(path.relative_to(target))!r} -> {destination!r} leaves the zip's folder")


def stays_inside(link: Path, root: Path) -> bool:
    """Walks step by step. A link that left and came back by the folder's name would point elsewhere once it moves."""
    here, ahead = list(link.relative_to(root).parts[:-1]), [link.name]
    hops = 0
    while ahead:
        step = ahead.pop(0)
        if step == "..":
            if not here:
                return False
            here.pop()
        elif (path := root.joinpath(*here, step)).is_symlink():
            hops += 1
            if hops > 40 or (destination := path.readlink()).is_absolute():
                return False
            ahead[:0] = destination.parts
        else:
            here.append(step)
    return True


def _normalize_source(content: bytes, name: str) -> bytes:
    """Undoes what Windows does to source code, where that would break it. Any other file stays as it is."""
    is_source = name.endswith(_SOURCE_SUFFIXES) or name in _MANIFESTS
    text = content.removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):
            text = content.decode("utf-16").encode()
        content = text if is_source else content
    if name.endswith(".php"):  # PHP would print the mark.
        return text
    if b"\0" in text or not (name.endswith(_SHELL_SUFFIXES) or text.startswith(b"#!")):
        return content
    is_shell = name.endswith(_SHELL_SUFFIXES) or re.match(rb"#![^\r\n]*\b(ba|da|a)?sh\b", text)
    if is_shell or text.partition(b"\n")[0].endswith(b"\r"):
        return text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")
    return text


def _extract_file(
    opened: zipfile.ZipFile, info: zipfile.ZipInfo, file: BinaryIO, mode: int, cancelled: threading.Event
) -> None:
    with opened.open(info) as source:
        block = source.read(_BLOCK)
        if info.file_size < _BLOCK:
            block = _normalize_source(block, re.split(r"[/\\]", info.filename)[-1])
        # Windows keeps no modes.
        runnable = info.filename.endswith(".sh") or block.startswith(_PROGRAM_MAGIC) or info.external_attr >> 16 & 0o111
        os.fchmod(file.fileno(), (0o755 if runnable else 0o644) | mode)
        while not cancelled.is_set():
            file.write(block)
            if not (block := source.read(_BLOCK)):
                return
        raise BadArchive("unpacking was cancelled")
