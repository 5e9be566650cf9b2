"""Readers of flag values. Each raises ValueError with the words that finish "--flag takes ..."."""

import re
from collections.abc import Callable

from fissile.model.durations import parse_duration
from fissile.model.errors import UserError

MAX_SECONDS = 10 * 365 * 86400


def switch(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError("true or false")
    return text.lower() in ("1", "t", "true")


def whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,18}", text) or not least <= int(text) <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return int(text)

    return read


def choice(*allowed: str) -> Callable[[str], str]:
    """In any case."""

    def read(text: str) -> str:
        for value in allowed:
            if value.lower() == text.lower():
                return value
        raise ValueError(f"one of {', '.join(allowed)}")

    return read


def duration(text: str) -> float:
    """Seconds, from Go's form. A bare number is seconds."""
    try:
        seconds = parse_duration(f"{text}s" if text.isdigit() else text)
    except UserError:
        seconds = -1
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError("a duration such as 90s or 2m30s, of ten years at most")
    return seconds


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError("KEY=VALUE")
    return key, value


def pairs(text: str) -> dict[str, str]:
    try:
        return dict(pair(item.strip()) for item in text.split(",") if item.strip())
    except ValueError:
        raise ValueError("KEY=VALUE pairs with commas between them") from None


def label(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", text):
        raise ValueError("up to 63 lower-case letters, digits and inner dashes")
    return text
