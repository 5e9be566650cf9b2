"""Reads a project's manifests as editors save them."""

import codecs
import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):  # noqa: UP036
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 32 * 1024**2

Table = dict[str, Any]


class BuildError(ValueError):
    """Its message is for the user."""


def top_files(folder: Path) -> dict[str, Path]:
    """By name in lower case."""
    return {file.name.lower(): file for file in sorted(folder.iterdir()) if file.is_file()}


def read_text(file: Path | None) -> str:
    if file is None:
        return ""
    if file.stat().st_size > MAX_BYTES:
        raise BuildError(f"{file.name} is over {MAX_BYTES >> 20} MiB")
    data = file.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(file: Path | None) -> Table:
    try:
        return tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BuildError(f"{file and file.name} is not valid TOML: {error}") from None


def table(settings: Table, *keys: str) -> Table:
    """Empty if it is missing or of another type. The tool that owns the file reports the latter."""
    for key in keys:
        found = settings.get(key)
        settings = found if isinstance(found, dict) else {}
    return settings


def tables(settings: Table, key: str) -> list[Table]:
    found = settings.get(key)
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []
