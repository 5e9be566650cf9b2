"""Reads and runs a single-file function. It arrives as it was saved, while the agent converts the files of a zip."""

import codecs
from pathlib import Path
from typing import Any

from ..errors import LoadError


def read(file: Path) -> bytes:
    data = file.read_bytes()
    return data.decode("utf-16").encode() if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else data


def run(file: Path, namespace: dict[str, Any]) -> None:
    source = read(file)
    if b"\0" in source:
        raise LoadError(f"{file.name} is not UTF-8 text; save it as UTF-8")
    namespace["__file__"] = str(file)
    exec(compile(source, str(file), "exec", dont_inherit=True), namespace)
