"""Parsers of flag values. Each raises ValueError with the words that finish "--flag takes ..."."""

import re
import time
from collections.abc import Callable
from datetime import datetime

from fissile.base.errors import UserError
from fissile.base.units import parse_duration

MAX_SECONDS = 10 * 365 * 86400
_YEARS = range(1970, 2200)  # whose nanoseconds fit in 64 bits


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


class choice:  # named like the other parsers
    """One of these, in any case."""

    def __init__(self, *allowed: str) -> None:
        self.allowed = allowed

    def __call__(self, text: str) -> str:
        for value in self.allowed:
            if value.lower() == text.lower():
                return value
        raise ValueError(f"one of {', '.join(filter(None, self.allowed))}")


def duration(text: str) -> float:
    """Seconds, from Go's form. A bare number is seconds."""
    try:
        seconds = parse_duration(f"{text}s" if text.isdigit() else text)
    except UserError:
        seconds = -1
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError("a duration such as 90s or 2m30s, of ten years at most")
    return seconds


def instant(text: str) -> int:
    """Nanoseconds since 1970, from an age or a time. With no offset that is local, and with no date today's."""
    try:
        return time.time_ns() - int(duration(text) * 1e9)
    except ValueError:
        pass
    text = f"0{text}" if re.match(r"\d:", text) else text
    try:
        moment = datetime.fromisoformat(f"{datetime.now().date()} {text}" if re.match(r"\d\d:", text) else text)
    except ValueError:
        moment = datetime.min
    if moment.year not in _YEARS:
        raise ValueError("a duration such as 10m, or a time such as 14:30 or 2030-01-31T14:30:00Z")
    return max(round(moment.timestamp() * 1e6) * 1000, 0)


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


def or_empty(read: Callable[[str], object], empty: object = "") -> Callable[[str], object]:
    """An empty value goes back to the default."""
    return lambda text: read(text) if text else empty


def callee(text: str) -> str:
    """A function's name, with any `:ALIAS` or `:VERSION`, or nothing."""
    return ":".join(map(label, text.split(":", 1))) if text else ""


def namespace(text: str) -> str:
    """Scripts pass an empty one to mean the default."""
    return text and label(text)


def sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("64 hexadecimal digits")
    return text.lower()


def secret_entry(text: str) -> tuple[str, str, str]:
    if not (parts := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)", text)):
        raise ValueError("KEY=SECRET:ENTRY")
    return parts[1], parts[2], parts[3]


def condition(text: str) -> tuple[str, str]:
    if not (parts := re.fullmatch(r"condition=([^=]+)(?:=(true|false|unknown))?", text, re.I)):
        raise ValueError("condition=TYPE, or condition=TYPE=STATUS with True, False or Unknown")
    return parts[1], (parts[2] or "true").capitalize()


def words(text: str) -> list[str]:
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("words whose quotes are closed") from None
