"""Decodes and normalizes a request's path and host for matching."""

import re
from urllib.parse import quote_from_bytes

MAX_PATH_BYTES = 8192

_ESCAPE = re.compile(rb"%[0-9A-Fa-f]{2}")
_PERCENT = ord("%")  # `in` is several times slower with bytes on its left


def decoded(path: bytes) -> bytes:
    """A `%` that starts no escape stays as it is."""
    return _ESCAPE.sub(lambda escape: bytes([int(escape[0][1:], 16)]), path) if _PERCENT in path else path


def escaped_offset(path: bytes, decoded_offset: int) -> int:
    """Where in `path` that offset of `decoded(path)` lies."""
    offset = decoded_offset
    for escape in _ESCAPE.finditer(path):
        if escape.start() >= offset:
            break
        offset += 2
    return offset


def cleaned(path: bytes) -> bytes:
    """Without empty and dot segments. A final slash stays."""
    if path.find(b"//") < 0 and path.find(b"/.") < 0:
        return path
    kept: list[bytes] = []
    for segment in path.split(b"/"):
        if segment == b"..":
            del kept[-1:]
        elif segment not in (b"", b"."):
            kept.append(segment)
    return b"/" + b"/".join(kept) + (b"/" if kept and path.endswith(b"/") else b"")


def location(path: bytes, *, is_escaped: bool) -> bytes:
    """A path fit for a redirect. Browsers read a backslash as a slash, so `/\\host` would leave the site."""
    return quote_from_bytes(path, "/!$&'()*+,;=:@" + "%" * is_escaped).encode()


def host_name(host: bytes) -> bytes:
    return host.partition(b":")[0].lower().rstrip(b".")
