"""Parsers of single values, as files, flags and arguments spell them.

Each raises ValueError with the words that finish "KEY takes ...".
"""

import re
from collections.abc import Callable
from contextlib import suppress

from fissile.model.schema.objectmeta import is_dns_label

MAX_NUMBER = 2**31 - 1


def normalized(value: object) -> str:
    """A scalar as text, in lower case and with no spaces around its words."""
    text = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    return re.sub(r"(?<=[^0-9\s])\s+|(?<=[0-9])\s+(?=[^0-9\s])", "", text) if len(text) < 200 else text


def string(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("a string that is not empty")
    return value


def label(value: object) -> str:
    if not (isinstance(value, str) and is_dns_label(value)):
        raise ValueError("up to 63 lower-case letters, digits and inner dashes")
    return value


def either(one: str, other: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := normalized(value)) not in (one, other):
            raise ValueError(f"{one} or {other}")
        return word

    return read


def switch(value: object) -> bool:
    return either("true", "false")(value) == "true"


def whole(least: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text := normalized(value)) or not least <= int(text) <= MAX_NUMBER:
            raise ValueError(f"a whole number of {least} or more")
        return int(text)

    return read


def between(least: int, most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        with suppress(ValueError):
            if (number := whole(least)(value)) <= most:
                return number
        raise ValueError(f"a whole number from {least} to {most}")

    return read


def line(value: object) -> str:
    if not (isinstance(value, str) and value.strip() and value.strip().isprintable()):
        raise ValueError("a string on one line")
    return value.strip()
