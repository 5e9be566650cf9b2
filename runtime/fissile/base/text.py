"""Reads text files as editors save them: with a BOM, CRLF or UTF-16."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fissile.base.errors import UserError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_TEXT_BYTES = 4 * 1024**2


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB. Split it, or move it out of the way.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = {0: "utf-16-be", 1: "utf-16-le"}.get(content[:2].find(0), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    # Files that were joined have a mark at the start of each.
    return text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").replace("\n\ufeff", "\n")


def read_ignore_rules(paths: Iterable[Path]) -> "GitIgnoreSpec":
    """The rules of those files that exist, in git's syntax."""
    from pathspec import GitIgnoreSpec

    rules = GitIgnoreSpec.from_lines([])
    for path in filter(Path.is_file, paths):
        try:
            rules += GitIgnoreSpec.from_lines(read_text(path).split("\n"))
        except ValueError as error:
            raise UserError(f"{path}: {error}. Correct that line.") from None
    return rules
