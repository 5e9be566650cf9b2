"""Durations as Go writes them, which is how Fission's resources and flags hold them."""

import re

from fissile.base.errors import UserError

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")
_LONGEST_SECONDS = 2**63 / 1e9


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
        raise UserError(f"{text[:40]!r} is not a duration. Give each number a unit, as in 500ms, 30s, 10m or 1h30m.")
    if seconds > _LONGEST_SECONDS:
        raise UserError(f"{text[:40]!r} is too long a duration. The most is 292 years.")
    return -seconds if text.startswith("-") else seconds
