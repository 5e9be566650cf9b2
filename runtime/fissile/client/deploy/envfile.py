"""Reads a `.env` file. No message has any of its text, as any part of a bad line may be a password."""

import io
import re
from collections.abc import Callable
from pathlib import Path

from fissile.base.errors import UserError
from fissile.base.text import read_text
from fissile.client.deploy.config import VARIABLE_ADVICE, VARIABLE_NAME

NAME = ".env"
MAX_VARIABLES = 1000  # as many as a Function takes
MAX_BYTES = 1024**2  # as many as a Secret takes


def beside(code: Path) -> Path:
    return (code if code.is_dir() else code.parent) / NAME


def read(file: Path, warn: Callable[[str], None]) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        text = read_text(file)
    except OSError as error:
        raise UserError(f"The env file {file} cannot be read: {error.strerror}.", "Check the path.") from None
    values: dict[str, str] = {}
    size = 0
    for key, value, (written, line), is_bad in parse_stream(io.StringIO(text)):
        line += written[: len(written) - len(written.lstrip())].count("\n")  # it starts with the blank lines above it
        place = f"{file}:{line}"
        if is_bad or (key and (value is None or "\0" in value)):
            hint = "Close its quotes, and put a value of several lines in quotes."
            raise UserError(f"{place}: this line is not NAME=VALUE.", hint)
        if key is None or value is None:
            continue
        if not VARIABLE_NAME.fullmatch(key):
            raise UserError(f"{place}: this cannot be a variable's name.", f"Use {VARIABLE_ADVICE}.")
        if not written.partition("=")[2].lstrip().startswith("'"):
            value = _expanded(value, values, place, warn)
        size += len(value.encode()) - len(values.get(key, "").encode())
        values[key] = value
        if len(values) > MAX_VARIABLES or size > MAX_BYTES:
            raise _too_much(place)
    return values


def _expanded(value: str, earlier: dict[str, str], place: str, warn: Callable[[str], None]) -> str:
    """The library would take `${NAME}` from this machine's own variables, or cut it out of a password in silence."""
    grown = 0

    def expand(found: re.Match[str]) -> str:
        nonlocal grown
        name, default = found.groups()
        if name not in earlier and default is None:
            warn(f"{place}: no earlier line sets the ${{NAME}} here, so it stays as it is written.")
            return found[0]
        text = earlier.get(name) or default or ""
        if (grown := grown + len(text)) > MAX_BYTES:
            raise _too_much(place)
        return text

    return re.sub(r"\$\{(\w+)(?::-([^${}]*))?\}", expand, value)


def _too_much(place: str) -> UserError:
    return UserError(f"{place}: an env file may have {MAX_VARIABLES:,} variables, of 1 MiB in all.", "Leave some out.")
