"""Writes a function's code, secrets and configmaps at Fission's paths."""

import asyncio
import base64
import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from fissile.agent.layout import Layout
from fissile.protocol.agent import Code, LoadFailed, SpecializeRequest, failure

# A smaller package starts quickly enough without a preloaded worker.
PRELOADABLE_BYTES = 1024 * 1024
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
# The runtime may be another user. Nobody else can see into a pod or a worker's folder.
_READABLE, _RUNNABLE = 0o644, 0o755


async def install(request: SpecializeRequest, layout: Layout, can_share: bool) -> tuple[Path, bool]:
    """Returns the code's path as the runtime sees it, and whether it is worth preloading. Raises LoadFailed."""
    code, namespace = request["code"], request["function"]["namespace"]
    name = "user" if request["interface_version"] == 1 else "deployarchive"
    if request["shared"] and can_share:
        name = request["function"]["uid"]
    preloadable = False
    try:
        write_values(layout.secrets_dir, namespace, request["secrets"])
        write_values(layout.configs_dir, namespace, request["configmaps"])
        literal = decode_literal(code) if "literal" in code and not code.get("url") else None
        if code.get("url") or (literal and literal.startswith(ZIP_MAGIC) and not request["keep_archive"]):
            preloadable = await _fetch(request, literal, layout, layout.code_dir / _plain(name))
        elif literal is not None:
            # A thread would cost a cold start more than this write does.
            with _opened_folder(layout.code_dir) as folder:
                _write(folder, _plain(name), literal, _RUNNABLE)
        if request.get("command") and code.get("filename") and (layout.code_dir / name).is_file():
            # A command runs the file by its real name.
            name = (layout.code_dir / name).rename(layout.code_dir / _plain(code["filename"])).name
    except OSError as error:
        raise failure("DiskError", f"could not write the function's files: {error.strerror or error}") from error
    return layout.runtime_code_dir / name, preloadable


def write_beside_code(layout: Layout, name: str, content: bytes) -> None:
    with _opened_folder(layout.code_dir) as folder:
        _write(folder, name, content, _READABLE)


def decode_literal(code: Code) -> bytes:
    """Raises LoadFailed if the checksum differs."""
    content = base64.b64decode(code["literal"])
    actual = hashlib.sha256(content).hexdigest()
    if code.get("sha256", "").lower() not in ("", actual):
        raise _mismatch(code, actual)
    return content


def _mismatch(code: Code, actual: str) -> LoadFailed:
    return failure("ChecksumMismatch", f"the code's SHA-256 is {actual}, but the package says {code['sha256'].lower()}")


def download_code(code: Code, target: Path, cancelled: threading.Event, pauses: Sequence[float] | None = None) -> None:
    """Blocks. Raises LoadFailed, or OSError if it cannot write."""
    # Imported here, as a pod that waits in a pool should not pay for them.
    from urllib.parse import urlsplit

    from fissile.http import download

    try:
        parts = urlsplit(code["url"])
    except ValueError as error:
        raise failure("DownloadFailed", f"the package's URL is malformed: {error}") from None
    # The query and the user may hold credentials, and this goes into a status.
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    if parts.scheme not in ("http", "https"):
        raise failure("DownloadFailed", f"{shown} is not an http or https URL")
    try:
        download.download(code["url"], target, cancelled, pauses, sha256=code.get("sha256", ""))
    except download.ChecksumMismatch as error:
        raise _mismatch(code, error.actual) from None
    except download.TooLarge:
        raise failure("DownloadFailed", f"the package is larger than the limit of {download.MAX_BYTES} bytes") from None
    except download.DownloadError as error:
        raise failure("DownloadFailed", f"could not fetch {shown}: {error}") from None


async def _fetch(request: SpecializeRequest, literal: bytes | None, layout: Layout, target: Path) -> bool:
    fetch, staging = partial(_stage_and_move, request, literal, layout), layout.staging_dir or layout.code_dir
    layout.code_dir.mkdir(parents=True, exist_ok=True)
    # Without a checksum, a later download might be other code.
    if layout.share_code and literal is None and (checksum := request["code"].get("sha256")):
        key = request["function"]["uid"], request["revision"], checksum
        return await layout.share_code(key, fetch, staging, target)
    cancelled = threading.Event()
    try:
        return await asyncio.to_thread(fetch, staging, target, cancelled)
    finally:
        cancelled.set()  # which stops a thread whose work is no longer wanted


def _stage_and_move(
    request: SpecializeRequest,
    literal: bytes | None,
    layout: Layout,
    folder: Path,
    target: Path,
    cancelled: threading.Event,
) -> bool:
    # Imported here, as a pod that waits in a pool should not pay for them.
    import tempfile

    from fissile.agent.archive import BadArchive, unpack

    preloadable = False
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder) as staging:
        result = Path(staging, "archive")
        if literal is None:
            download_code(request["code"], result, cancelled)
        else:
            result.write_bytes(literal)
        result.chmod(_RUNNABLE)
        with result.open("rb") as file:
            is_zip = file.read(4) in ZIP_MAGIC
        if is_zip and not request["keep_archive"]:
            archive, result = result, Path(staging, "unpacked")
            try:
                unpack(
                    archive,
                    result,
                    entry_point=request["entry_point"],
                    command=request.get("command", ""),
                    for_any_user=layout.is_other_user,
                    cancelled=cancelled,
                )
            except BadArchive as error:
                raise failure("BadArchive", str(error)) from error
            # Without a checksum, a later download might not be the code that a preloaded worker holds.
            if request["code"].get("sha256") and archive.stat().st_size >= PRELOADABLE_BYTES:
                preloadable = any(result.glob("*.dist-info/RECORD"))
        result.replace(target)
    return preloadable


def write_values(root: Path, namespace: str, objects: Mapping[str, Mapping[str, str]]) -> None:
    """Each object is under its name, or under a slash and its `mountPath`."""
    for name, values in objects.items():
        steps = name[1:].split("/") if name.startswith("/") else (namespace, name)
        with _opened_folder(root, *steps) as folder:
            for key, value in values.items():
                _write(folder, _plain(key), base64.b64decode(value), _READABLE)


@contextlib.contextmanager
def _opened_folder(root: Path, *names: str) -> Iterator[int]:
    """Follows no link below `root`: on a shared worker, code that is already running could have planted one."""
    root.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as opened:
        folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, folder)
        for name in names:
            with contextlib.suppress(FileExistsError):
                os.mkdir(_plain(name), _RUNNABLE, dir_fd=folder)
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder


def _write(folder: int, name: str, content: bytes, mode: int) -> None:
    # Renamed into place, as another function on a shared worker may be reading the same secret.
    draft = f".{os.urandom(8).hex()}"
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
        file.write(content)
    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def _plain(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise failure("BadName", f"{name!r} cannot be the name of a file")
    return name
