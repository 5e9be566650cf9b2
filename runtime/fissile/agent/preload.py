"""A worker that gets a package's libraries now, and a function's own files later.

Invariants:
- No file of a function's own is on the worker while its libraries are imported.
- Library code has run by the time that those files are added, so no link is followed in adding them.
"""

import base64
import io
import os
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fissile.agent import archive, files, libraries
from fissile.agent.archive import Entries, Parts
from fissile.agent.download import download
from fissile.agent.layout import Layout
from fissile.wire.orders import Order, Preload, Survey

FOLDER = "deployarchive"


@dataclass(frozen=True)
class Held:
    key: str
    imports: list[str]
    files: frozenset[Parts]


def install_libraries(order: Preload, layout: Layout, cancelled: threading.Event) -> tuple[Survey, Held | None]:
    """Blocks. It leaves the worker empty if the libraries are not worth having, or are `known`."""
    layout.code_dir.mkdir(parents=True, exist_ok=True)
    with _fetched(order, layout, cancelled) as (opened, entries):
        archive.check_size(entries, layout.code_dir)
        split = libraries.split(opened, entries, order["entry_point"], order["variables"])
        if split is None:
            return {"key": "", "own_names": []}, None
        survey: Survey = {"key": split.key, "own_names": libraries.top_level_names(split.own)}
        if own := libraries.carried(opened, split.own):
            survey["own_code"] = base64.b64encode(own).decode()
        if split.key in order["known"]:
            return survey, None
        _add(opened, split.libraries, layout, cancelled)
    return survey, Held(split.key, split.imports, frozenset(split.libraries))


def add_own_files(order: Order, held: Held, layout: Layout, cancelled: threading.Event) -> None:
    """Blocks."""
    carried = base64.b64decode(order["preloaded"]["own_code"])
    source = archive.reading(io.BytesIO(carried), None) if carried else _fetched(order, layout, cancelled)
    with source as (opened, entries):
        _add(opened, {parts: info for parts, info in entries.items() if parts not in held.files}, layout, cancelled)


@contextmanager
def _fetched(
    order: Order | Preload, layout: Layout, cancelled: threading.Event
) -> Iterator[tuple[zipfile.ZipFile, Entries]]:
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=layout.staging_dir or layout.code_dir) as staging:
        file = Path(staging, "archive")
        files.check_sum(order["code"], download(order["code"]["url"], file, cancelled))
        with archive.reading(file, order["entry_point"]) as content:
            yield content


def _add(opened: zipfile.ZipFile, entries: Entries, layout: Layout, cancelled: threading.Event) -> None:
    archive.check_size(entries, layout.code_dir)
    for parts, info in entries.items():
        is_folder = archive.is_folder(info)
        with files.opened_folder(layout.code_dir, FOLDER, *(parts if is_folder else parts[:-1])) as folder:
            if not is_folder:
                # Python may have written bytecode under this name. A link is removed likewise.
                with suppress(FileNotFoundError):
                    os.unlink(parts[-1], dir_fd=folder)
                with os.fdopen(os.open(parts[-1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
                    archive.extract_file(opened, info, file, cancelled)
