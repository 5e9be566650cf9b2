"""The frames of a multiplexed connection, which docs/internals/worker-protocol.md describes.

The sender has parsed each head, so the receiver only checks that it can be written out again as one message.
"""

import asyncio
import re
import struct
from collections.abc import Callable
from typing import Final

from fissile.http.heads import HOP_NAMES, BadMessage
from fissile.http.limits import HELD_BYTES

UPGRADE: Final = b"fissile-calls/1"
OFFER: Final = b"multiplex "
"""In the agent header of the request to upgrade, before the header of any call."""

# From a router.
CALL: Final = 1
CANCEL: Final = 2
WINDOW_UPDATE: Final = 3
# From an agent.
RESPONSE: Final = 4
WHOLE_RESPONSE: Final = 5
DATA: Final = 6
LAST_DATA: Final = 7
ERROR: Final = 8
GOAWAY: Final = 9
# From a router, and back.
PING: Final = 10

MAX_FRAME_BYTES: Final = 512 * 1024
"""More than a head and all that an event loop reads at once."""
WINDOW_BYTES: Final = 256 * 1024
"""An agent stops reading a response while this much of it has not been passed on to the client."""
BATCH_FRAMES: Final = 8
"""With more, all open calls would pass through each process together, while the others sit idle."""

Frame = tuple[int, int, int, int, bytes, bytes]
"""Its kind, its call's number, a status, a length, a head and a body."""

_HEADER: Final = struct.Struct("!BQHqII")
_HEADER_BYTES: Final = _HEADER.size
_pack: Final = _HEADER.pack
_unpack_from: Final = _HEADER.unpack_from


def _fields_without(names: list[bytes]) -> bytes:
    # Most lines are cleared by their first letter, which saves trying each name.
    initials = bytes({letter for name in names for letter in name[:1] + name[:1].upper()})
    other_name = rb"(?:(?![%b])|(?!(?i:%b):))" % (initials, b"|".join(names))
    return rb"(?:%b[!#$%%&'*+\-.^_`|~0-9A-Za-z]++:[\t -~\x80-\xff]*+\r\n)*+" % other_name


match_call: Final = re.compile(
    rb"(call [^\r]*+)\r\n(?!CONNECT )([A-Z_-]++) (/[!-~]*+|\*)\r\n(%b)"
    % _fields_without([*HOP_NAMES, b"host", b"expect"])
).fullmatch
"""Splits the head of a CALL into the agent header, the method, the target and the fields."""
match_response_fields: Final = re.compile(_fields_without(HOP_NAMES)).fullmatch


class FrameReader:
    def __init__(self) -> None:
        self._partial = bytearray()
        self._wanted = 0

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes. Raises BadMessage."""
        frames: list[Frame] = []
        if self._partial:
            self._partial += data
            if len(self._partial) < self._wanted:
                return frames
            data, self._partial = bytes(self._partial), bytearray()
        start, size = 0, len(data)
        while start < size:
            end = head = start + _HEADER_BYTES
            if head <= size:
                kind, number, status, length, head_bytes, body_bytes = _unpack_from(data, start)
                body = head + head_bytes
                end = body + body_bytes
                if end - head > MAX_FRAME_BYTES:
                    raise BadMessage(f"a frame exceeds {MAX_FRAME_BYTES} bytes")
                if end <= size:
                    frames.append((kind, number, status, length, data[head:body], data[body:end]))
                    start = end
                    continue
            self._partial += memoryview(data)[start:]
            self._wanted = end - start
            break
        return frames


class FrameWriter:
    """Writes the frames of one turn of the loop together."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._loop = asyncio.get_running_loop()
        self._parts: list[bytes | bytearray] = []

    def add(
        self, kind: int, number: int, status: int, length: int, head: bytes, body: bytes | bytearray, at_once: bool
    ) -> None:
        """`at_once` is for a frame that no other is likely to join."""
        parts = self._parts
        parts += (_pack(kind, number, status, length, len(head), len(body)), head, body)
        if at_once or len(body) > HELD_BYTES or len(parts) >= 3 * BATCH_FRAMES:
            self.flush()
        elif len(parts) == 3:
            self._loop.call_soon(self.flush)

    def signal(self, kind: int, number: int, length: int = 0) -> None:
        self.add(kind, number, 0, length, b"", b"", False)

    def flush(self) -> None:
        if self._parts:
            parts, self._parts = self._parts, []
            self._write(b"".join(parts))
