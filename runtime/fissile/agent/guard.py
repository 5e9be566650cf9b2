"""Keeps callers from the specialize paths of third-party images, which take code and calls on one port."""

import re
from urllib.parse import unquote_to_bytes

_SPECIALIZE = re.compile(rb"(v2/)?specialize([/.]|$)")
_DECODINGS = 6


def names_specialize(target: bytes) -> bool:
    """True if any server might route this to `/specialize` or `/v2/specialize`."""
    path = target.partition(b"?")[0]
    if b"%" not in path and b"specialize" not in path.lower():
        return False
    for _ in range(_DECODINGS):
        if any(_SPECIALIZE.match(each) for each in _interpretations(path.lower())):
            return True
        path, encoded = unquote_to_bytes(path), path
        if path == encoded:
            return False
    return True  # Nothing honest is encoded that many times.


def _interpretations(path: bytes) -> list[bytes]:
    """The path without and with its dot segments resolved; `//x/y` also as host `x` and path `/y`."""
    path = re.split(rb"[?#\x00]", path)[0].replace(b"\\", b"/")
    segments = [segment.partition(b";")[0].strip() for segment in path.split(b"/")[1:]]
    named = [segment for segment in segments if segment not in (b"", b".")]
    candidates = [named, _resolved(named), _resolved(segments)]
    if path.startswith(b"//"):
        candidates += [named[1:], _resolved(named[1:])]
    return [b"/".join(filter(None, candidate)) for candidate in candidates]


def _resolved(segments: list[bytes]) -> list[bytes]:
    kept: list[bytes] = []
    for segment in segments:
        if segment == b"..":
            del kept[-1:]
        elif segment != b".":
            kept.append(segment)
    return kept
