"""Parses durations as Go writes them (`1h30m`) and quantities as Kubernetes does (`128Mi`)."""

import re
from decimal import Decimal

from fissile.base.errors import UserError

MIB = 1024 * 1024

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")
_LONGEST_SECONDS = 2**63 / 1e9
_QUANTITY = re.compile(r"\+?(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE]([-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?")
_SCALES = {unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)} | {
    f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)
}


def parse_duration(text: str) -> float:
    """The seconds in a text such as `1h30m`, `-1.5s` or `0`."""
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    if unsigned == "0":
        return 0
    seconds, position = 0.0, 0
    while term := _TERM.match(unsigned, position):
        seconds += float(term[1]) * _UNITS[term[2]]
        position = term.end()
    if position == 0 or position < len(unsigned):
        raise UserError(f"{text[:40]!r} is not a duration.", "Give each number a unit, as in 500ms, 30s, 10m or 1h30m.")
    if seconds > _LONGEST_SECONDS:
        raise UserError(f"{text[:40]!r} is too long a duration.", "The most is 292 years.")
    return -seconds if text.startswith("-") else seconds


def parse_seconds(text: str) -> float | None:
    """A duration, or a bare number of seconds. None if it is neither."""
    try:
        return parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    except UserError:
        return None


def parse_quantity(value: object) -> Decimal:
    """The number in a quantity such as `128Mi`, `500m` or `1e3`."""
    if not (match := _QUANTITY.fullmatch(str(value))):
        raise UserError(f"{str(value)[:40]!r} is not a quantity; write it like 128Mi or 500m")
    return Decimal(match[1]).scaleb(int(match[2] or 0)) * _SCALES.get(match[3], Decimal(1))
