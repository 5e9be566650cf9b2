"""Tells a Python package's installed libraries from the function's own files. These calls block.

A library's file is one that a `*.dist-info/RECORD` lists at its present size, or the bytecode of one. All is read
from the zip and nothing from the disk, where the runtime could have put a link to the agent's key.
"""

import csv
import hashlib
import io
import json
import stat
import sys
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fissile.agent.archive import Entries, Parts, is_folder
from fissile.agent.leading_imports import MAX_SOURCE_BYTES, leading_imports

MAX_RECORD_BYTES = 16 * 1024 * 1024
# Own files within these limits travel in the order, so that a cold start downloads nothing.
MAX_CARRIED_BYTES = 1024 * 1024
MAX_CARRIED_FILES = 500


@dataclass(frozen=True)
class Split:
    key: str  # the same for packages whose libraries, once imported, are interchangeable
    imports: list[str]
    libraries: Entries
    own: Entries


def split(opened: zipfile.ZipFile, entries: Entries, entry_point: str, variables: Mapping[str, str]) -> Split | None:
    """None if no library can be imported ahead of the function."""
    if any(stat.S_ISLNK(info.external_attr >> 16) for info in entries.values()):
        return None
    module = entry_point.replace(":", ".").rpartition(".")[0] or "main"
    installed = _installed(opened, entries, module.partition(".")[0])
    libraries = {parts: info for parts, info in entries.items() if _source_of(parts) in installed or parts in installed}
    filled = _folders(libraries)
    own = {parts: info for parts, info in entries.items() if parts not in libraries and parts not in filled}
    library_modules, own_modules = _modules(libraries), _modules(own)

    def own_source(name: str) -> tuple[bytes, bool] | None:
        *package, last = name.split(".")
        if name not in own_modules or name.partition(".")[0] in sys.stdlib_module_names:
            return None
        for parts, is_package in (((*package, last, "__init__.py"), True), ((*package, f"{last}.py"), False)):
            if parts in own:
                with opened.open(own[parts]) as file:
                    return file.read(MAX_SOURCE_BYTES + 1), is_package
        # A folder with no `__init__.py` runs nothing. What a compiled module runs is not known.
        return (b"" if own_modules[name] else b"compiled()"), True

    imports = [name for name in leading_imports(module, own_source) if name in library_modules]
    if not imports:
        return None
    digest = hashlib.sha256(json.dumps([sorted(imports), sorted(variables.items())]).encode())
    for parts, info in sorted(libraries.items()):
        digest.update(json.dumps([parts, info.file_size]).encode())
        with opened.open(info) as file:
            while block := file.read(1024 * 1024):
                digest.update(block)
    return Split(digest.hexdigest(), imports, libraries, own)


def top_level_names(own: Entries) -> list[str]:
    """What an `import` could find among the function's own files."""
    return sorted(name for name in _modules(own) if "." not in name)


def carried(opened: zipfile.ZipFile, own: Entries) -> bytes | None:
    """The function's own files as a zip, if they are few and small."""
    if len(own) > MAX_CARRIED_FILES or sum(info.file_size for info in own.values()) > MAX_CARRIED_BYTES:
        return None
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as small:
        for parts, info in own.items():
            copy = zipfile.ZipInfo("/".join(parts) + "/" * is_folder(info))
            copy.external_attr = info.external_attr
            small.writestr(copy, opened.read(info), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _installed(opened: zipfile.ZipFile, entries: Entries, handler_package: str) -> set[Parts]:
    installed: set[Parts] = set()
    for parts, info in entries.items():
        if parts[1:] != ("RECORD",) or not parts[0].endswith(".dist-info") or info.file_size > MAX_RECORD_BYTES:
            continue
        try:
            rows = [row for row in csv.reader(opened.read(info).decode(errors="replace").splitlines()) if len(row) == 3]
        except csv.Error:
            continue
        sizes = {tuple(path.split("/")): size for path, _, size in rows}
        # The function itself may have been installed, as `pip install --target . .` does.
        if all(path[0].partition(".")[0] != handler_package for path in sizes):
            present = ((path, size) for path, size in sizes.items() if path in entries)
            installed.update(path for path, size in present if size in ("", str(entries[path].file_size)))
    return {parts for parts in installed if not is_folder(entries[parts]) and _source_of(parts) == parts}


def _source_of(parts: Parts) -> Parts:
    if parts[-2:-1] == ("__pycache__",):
        return *parts[:-2], f"{parts[-1].partition('.')[0]}.py"
    return parts


def _folders(files: Collection[Parts]) -> set[Parts]:
    return {parts[:count] for parts in files for count in range(1, len(parts))}


def _modules(files: Collection[Parts]) -> dict[str, bool]:
    """Each dotted name, and whether it is a folder."""
    code = [parts for parts in files if parts[-1].endswith((".py", ".so"))]
    folders = {".".join(parts): True for parts in _folders(code)}
    return folders | {".".join((*parts[:-1], parts[-1].partition(".")[0])): False for parts in code}
