"""Parses container log lines, in the CRI and Docker formats, and the request IDs in them."""

import re
from datetime import datetime
from functools import lru_cache

import msgspec

from fissile.protocol.request_ids import MARK

_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)", re.ASCII)
_MARK_AT_END = re.compile(rf" fissile_request=({MARK})(?=\r?$)", re.ASCII | re.MULTILINE)
_MARK_IN_JSON = re.compile(rf'(?<=^\{{)"fissile_request":"({MARK})",', re.ASCII | re.MULTILINE)
# Starts what an agent prints for the function's log, such as that a call timed out. The rest of its output is its own.
AGENT_NOTICE = b"fissile: "
_STREAMS = ("stdout", "stderr")
# The year 2116. InfluxDB refuses a time past 64 bits, and all that follows an entry is stored after it.
_LATEST = 2**62


class Piece(msgspec.Struct):
    """A line or a part of one. It holds bytes, since a runtime cuts a long line anywhere, also within a character."""

    time: int
    stream: str
    data: bytes
    ends_line: bool = True


class _Docker(msgspec.Struct):
    log: str
    stream: str
    time: str


_decode_docker = msgspec.json.Decoder(_Docker).decode


def parse(line: bytes) -> Piece | None:
    """None for what is in neither format."""
    try:
        piece = _docker(line) if line.startswith(b"{") else _cri(line)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return piece if piece.stream in _STREAMS and 0 <= piece.time < _LATEST else None


def unmarked(text: str) -> str:
    """Without the request IDs that our environments add to what a call prints."""
    return _MARK_IN_JSON.sub("", _MARK_AT_END.sub("", text)) if "fissile_request" in text else text


def mark_in(text: str) -> str:
    """The log ID of the first line that has one, or ""."""
    marks = (split_mark(line.encode(errors="replace"))[1] for line in text.split("\n"))
    return next(filter(None, marks), "") if "fissile_request" in text else ""


def split_mark(line: bytes) -> tuple[bytes, str]:
    """The line as it was printed, and its request's ID or ""."""
    if b"fissile_request" in line:
        text = line.decode("latin-1")
        if found := _MARK_IN_JSON.match(text, 1) or _MARK_AT_END.search(text):
            return line[: found.start()] + line[found.end() :], found[1]
    return line, ""


def nanoseconds(text: str) -> int:
    """Of an RFC 3339 time. `datetime` alone would keep microseconds."""
    if not (found := _TIME.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a time")
    return _seconds(found[1] + found[3]) * 10**9 + int((found[2] or "").ljust(9, "0"))


@lru_cache(256)
def _seconds(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def _cri(line: bytes) -> Piece:
    time, stream, tags, *data = line.split(b" ", 3)
    return Piece(nanoseconds(time.decode()), stream.decode(), b"".join(data), tags.partition(b":")[0] != b"P")


def _docker(line: bytes) -> Piece:
    record = _decode_docker(line)
    data = record.log.removesuffix("\n").encode()
    return Piece(nanoseconds(record.time), record.stream, data, record.log.endswith("\n"))
