"""Reads and runs a single-file function. It arrives as it was saved, while the agent converts the files of a zip."""

import codecs
import contextlib
import importlib.util
import linecache
from pathlib import Path
from typing import Any

from ..errors import LoadError


def read(file: Path) -> bytes:
    data = file.read_bytes()
    return data.decode("utf-16").encode() if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data


def run(file: Path, shown: Path, namespace: dict[str, Any]) -> None:
    """`shown` is the path for tracebacks, at which there need be no file."""
    source = read(file)
    if b"\0" in source:
        raise LoadError(f"{shown.name} is not UTF-8 text; save it as UTF-8")
    namespace["__file__"] = str(file)
    code = compile(source, str(shown), "exec", dont_inherit=True)
    if shown != file:
        with contextlib.suppress(UnicodeError):  # The compiler lets a comment hold any bytes.
            lines = [f"{line}\n" for line in importlib.util.decode_source(source).split("\n")]
            linecache.cache[str(shown)] = len(source), None, lines, str(shown)
    exec(code, namespace)
