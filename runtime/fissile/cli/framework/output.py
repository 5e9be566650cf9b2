"""Terminal output. Data goes to stdout and all else to stderr, with control characters escaped."""

import os
import sys
from collections.abc import Iterable, Sequence

verbosity = 1

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_CONTROLS)


def line(text: str, *, flush: bool = True) -> None:
    """In one write. `print` makes two, and another thread's line can land between them."""
    print(f"{text}\n", end="", flush=flush)


def say(message: str) -> None:
    if verbosity >= 1:
        _tell("", "", message)


def trace(message: str) -> None:
    if verbosity >= 2:
        _tell("", "", message)


def warn(message: str) -> None:
    if verbosity >= 1:
        _tell("Warning: ", "33", message)


def error(message: str) -> None:
    _tell("Error: ", "31", message)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """An empty cell is `-`, so that `awk` counts columns right."""
    cells = [list(headings), *([" ".join(printable(str(cell)).split()) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def document(value: object, form: str) -> None:
    """`form` is json or yaml."""
    if form == "json":
        import json

        print(json.dumps(value, indent=2))
    else:
        print(as_yaml(value), end="")


def write_bytes(chunks: Iterable[bytes], file: str | None) -> None:
    """To stdout, or to a file, which keeps its old content unless all of the new arrives."""
    if not file or file == "-":
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        return
    import shutil
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryFile() as whole:
        whole.writelines(chunks)
        whole.seek(0)
        with Path(file).open("wb") as destination:
            shutil.copyfileobj(whole, destination)


def as_yaml(value: object) -> str:
    import yaml

    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=120)


def _tell(prefix: str, colour: str, message: str) -> None:
    if prefix and sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        prefix = f"\x1b[{colour}m{prefix}\x1b[0m"
    print(f"{prefix}{printable(message)}\n", end="", file=sys.stderr, flush=True)
